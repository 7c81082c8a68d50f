"""Go-Explore (arXiv 1901.10995): search an environment without a network."""
