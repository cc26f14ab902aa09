"""Runs graphs in NumPy, by each operator's reference, which shares no arithmetic with the kernels."""

from tvmicro.reference.interpreter import Interpreter, evaluate

__all__ = ["Interpreter", "evaluate"]
