"""The storage of segments. Redis only logs their changes, and clients rank them. See docs/storage.md."""
