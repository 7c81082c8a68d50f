"""Errors, seeds, files and system calls, for every other package."""
