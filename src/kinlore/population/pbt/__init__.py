"""Population based training (arXiv 1711.09846): select and mutate."""
