"""Every operator in NumPy. It shares no arithmetic with the kernels, and so can judge them."""

from tvmicro.reference.interpreter import Interpreter, evaluate

__all__ = ["Interpreter", "evaluate"]
