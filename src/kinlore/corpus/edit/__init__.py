"""Search for the best list of actions by editing lists. Nothing here needs PyTorch."""
