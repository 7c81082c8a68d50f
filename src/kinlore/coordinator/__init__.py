"""The only writer of the workspace."""
