"""Plan a study's units, generation by generation."""
