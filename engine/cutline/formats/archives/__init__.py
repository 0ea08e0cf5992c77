"""The archive file format, and the stores that contain archives."""
