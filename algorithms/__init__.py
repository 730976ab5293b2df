"""Internal clustering and regression algorithms on NumPy arrays."""
