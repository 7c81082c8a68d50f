"""Selection and mutation, as pure functions."""
