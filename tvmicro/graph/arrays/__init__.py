"""The reference's arithmetic, in NumPy. It shares nothing with the kernels' in `expressions`, and so can judge it."""
