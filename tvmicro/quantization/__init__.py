"""From a float model to an integer one. Libraries do the quantising, and this package chooses their settings."""

from tvmicro.quantization.search import Goals, Quantized, quantize

__all__ = ["Goals", "Quantized", "quantize"]
