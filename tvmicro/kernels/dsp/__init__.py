"""Int8 kernels for the DSP extension of the Cortex-M4, M7 and M33. docs/dsp-kernels.md explains them."""
