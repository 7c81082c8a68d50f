"""Lease units to hosts, and take what they hand in."""
