"""The array twin of MiniGrid."""
