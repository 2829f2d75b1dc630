"""The public kernels, on matrices as users hold them. Python and Numba call the same C functions."""
