"""Compiles kernels, and runs a plan with them."""
