"""HTTP: what `serve` answers."""
