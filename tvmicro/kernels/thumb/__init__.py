"""Generated assembly for the cores without DSP instructions: Cortex-M0+ and Cortex-M3. See docs/scalar-kernels.md."""
