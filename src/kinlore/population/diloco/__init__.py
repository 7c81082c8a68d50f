"""DiLoCo (arXiv 2311.08105): merge what siblings learned."""
