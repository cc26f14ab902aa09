"""int8 kernels in plain C, for every core."""
