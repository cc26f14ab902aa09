"""The arithmetic of the operators' kernels, as tensor expressions."""
