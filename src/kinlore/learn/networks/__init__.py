"""The policy and value networks, and their parts."""
