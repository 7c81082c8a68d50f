"""The supervisor of one host, and its slots."""
