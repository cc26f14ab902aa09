"""Int8 kernels for Helium, the vector extension of the Cortex-M55. docs/helium-kernels.md explains them."""
