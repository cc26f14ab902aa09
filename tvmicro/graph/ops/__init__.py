"""The operators, each as one record: see `Op`. Types and quantisation come from a node's tensors.

Integer arithmetic is TFLite Micro's. Any input may be a constant. Axes are never negative.
"""

from tvmicro.graph.attributes import Clamp, Window
from tvmicro.graph.ops.base import Op
from tvmicro.graph.ops.binary import Binary
from tvmicro.graph.ops.chain import Chain
from tvmicro.graph.ops.channels import FilterBank, Pcan, ScaledLog, SubtractNoise, WholeRoot
from tvmicro.graph.ops.conditions import Compare, Select
from tvmicro.graph.ops.control import Branch, Control, Loop, Update
from tvmicro.graph.ops.conversions import Cast, Convert
from tvmicro.graph.ops.convolutions import Conv, Depthwise, Residual, Table, TransposedConv
from tvmicro.graph.ops.custom import Custom
from tvmicro.graph.ops.delay import Delay
from tvmicro.graph.ops.detections import Suppress, SuppressQueued, TopK
from tvmicro.graph.ops.gru import Gru
from tvmicro.graph.ops.lookup import Lookup
from tvmicro.graph.ops.lstm import Lstm, LstmCell
from tvmicro.graph.ops.movement import Broadcast, Concat, Gather, Movement, Pad, Reshape, Slice, Transpose
from tvmicro.graph.ops.products import Dense, MatMul, Weighted
from tvmicro.graph.ops.reduce import Reduce
from tvmicro.graph.ops.rows import Normalize, Softmax
from tvmicro.graph.ops.samples import AutoScale, Energy, OverlapAdd, Stack, Taper
from tvmicro.graph.ops.spatial import Pool, Resize
from tvmicro.graph.ops.spectra import Irfft, Rfft
from tvmicro.graph.ops.svdf import Svdf, TimeFilter
from tvmicro.graph.ops.unary import Unary
from tvmicro.graph.ops.varying import Varying

__all__ = [
    "AutoScale",
    "Binary",
    "Branch",
    "Broadcast",
    "Cast",
    "Chain",
    "Clamp",
    "Compare",
    "Concat",
    "Control",
    "Conv",
    "Convert",
    "Custom",
    "Delay",
    "Dense",
    "Depthwise",
    "Energy",
    "FilterBank",
    "Gather",
    "Gru",
    "Irfft",
    "Lookup",
    "Loop",
    "Lstm",
    "LstmCell",
    "MatMul",
    "Movement",
    "Normalize",
    "Op",
    "OverlapAdd",
    "Pad",
    "Pcan",
    "Pool",
    "Reduce",
    "Reshape",
    "Residual",
    "Resize",
    "Rfft",
    "ScaledLog",
    "Select",
    "Slice",
    "Softmax",
    "Stack",
    "SubtractNoise",
    "Suppress",
    "SuppressQueued",
    "Svdf",
    "Table",
    "Taper",
    "TimeFilter",
    "TopK",
    "Transpose",
    "TransposedConv",
    "Unary",
    "Update",
    "Varying",
    "Weighted",
    "WholeRoot",
    "Window",
]
