"""Writes docs/operators.md from the code: `python -m tests.frontends.operator_table`."""

from collections import defaultdict
from pathlib import Path

import jinja2

from tvmicro.frontends import onnx, tflite
from tvmicro.graph import limits
from tvmicro.graph.signatures import SIGNATURES
from tvmicro.graph.types import TYPES

PAGE = Path(__file__).parents[2] / "docs" / "operators.md"
QUANTIZED = {"q8": "int8", "q16": "int16"}


def types(key):
    """Of the data, which for a selection is not the first input."""
    if not key:
        return ""
    found = list(dict.fromkeys(signature[key == "select"] for signature in SIGNATURES[key]))
    if set(found) == set(TYPES):
        return "any"
    return ", ".join(
        QUANTIZED.get(name, name) for name in found if name in (*QUANTIZED, "float32", "int32", "int64", "bool")
    )


def render():
    rows = defaultdict(list)
    for name, support in sorted(tflite.OPERATORS.items()):
        rows["TFLite", types(support.becomes), support.remark].append(name)
    for name, remark in onnx.OPERATORS.items():
        rows["ONNX", "", remark].append(name)
    template = jinja2.Template(Path(__file__).with_name("operators.md.j2").read_text(), keep_trailing_newline=True)
    return template.render(rows=rows, limits=limits, mib=1 << 20)


if __name__ == "__main__":
    PAGE.write_text(render())
