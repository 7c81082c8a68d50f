"""SQLite and the blobs: all that a workspace holds."""
