"""The ways of stepping an environment."""
