"""Administration of boards: the catalog, options, bans, erasures, closing, and their recovery."""
