"""Kernels written in Numba, compiled once for an install and then only loaded."""
