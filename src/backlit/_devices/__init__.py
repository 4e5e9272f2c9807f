"""Devices other than the CPU, and the primitives that come from NumPy and SciPy."""
