"""The unit's file format, one runner per kind, and the protocol that workers call."""
