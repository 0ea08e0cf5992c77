"""What every operation needs: an open board, requests to its shards, and the states of its periods."""
