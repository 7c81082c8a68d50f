"""The kernels, in Numba. Only the compiler's process imports them."""
