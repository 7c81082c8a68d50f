"""Discoveries: record, replay, tighten, scout, choose."""
