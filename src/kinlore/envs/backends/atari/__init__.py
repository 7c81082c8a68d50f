"""Atari games through ale-py, with the standard preprocessing."""
