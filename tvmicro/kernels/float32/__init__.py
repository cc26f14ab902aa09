"""Float32 kernels: plain C, C with vector types, and assembly for the FPU and Helium."""
