"""Read-only pages over a workspace, and the same data as JSON."""
