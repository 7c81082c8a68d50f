"""Supervised models: their data, a first look at each, the loop, and the fixed suite."""
