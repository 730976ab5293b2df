"""Numba compilation, SIMD types and memory management."""
