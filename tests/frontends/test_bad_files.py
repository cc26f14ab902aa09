"""Files that are not models, and models past the limits."""

import gzip
import io
import pickle
import re
import zipfile

import numpy as np
import pytest

from tests.frontends.refusals import assert_refused_cheaply
from tests.frontends.tflite_writer import Writer
from tvmicro import frontends
from tvmicro.errors import ModelError, UsageError
from tvmicro.graph import limits


def small_model():
    m = Writer()
    inputs = [m.input([1, 4]), m.constant(np.ones((3, 4), np.float32)), None]
    return m.finish(m.op("FULLY_CONNECTED", inputs, m.tensor([1, 3]), "FullyConnected"))


def zipped(*names):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "{}")
    return stream.getvalue()


C_ARRAY = "// ünï\r\nconst unsigned char model[] = {" + ", ".join(f"0x{byte:02x}" for byte in small_model()) + "};"

MISTAKES = {
    "empty": (b"", "is empty"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "git lfs pull"),
    "h5": (b"\x89HDF\r\n\x1a\n" + bytes(100), "from_keras_model"),
    "keras": (zipped("metadata.json", "config.json", "model.weights.h5"), "from_keras_model"),
    "pt": (zipped("model/data.pkl", "model/data/0"), "torch.onnx.export"),
    "pickle": (pickle.dumps({"weight": 1}, 2), "torch.onnx.export"),
    "safetensors": (b"\x10" + bytes(7) + b'{"weight": {}}  ', "safetensors"),
    "zip": (zipped("model.tflite"), "Unpack it"),
    "gzip": (gzip.compress(small_model()), "Unpack it"),
    "page": (b"\n\n<!DOCTYPE html>", "raw file"),
    "array": (C_ARRAY.encode(), "C array"),
}


@pytest.mark.parametrize("suffix", [".tflite", ".onnx", ""])
@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_file_of_another_kind_gets_one_line_of_advice(mistake, suffix, tmp_path):
    content, advice = MISTAKES[mistake]
    (path := tmp_path / f"model{suffix}").write_bytes(content)
    with pytest.raises(ModelError, match=f"^{re.escape(str(path))}: .*{advice}[^\n]*$"):
        frontends.load(path)


@pytest.mark.parametrize(
    ("name", "words"),
    [("a.TFLITE", "TFLite's identifier"), ("a.onnx", "not ONNX"), ("a.pb", "TFLiteConverter"), ("a", "neither")],
)
def test_unknown_bytes_are_judged_by_the_suffix(name, words, tmp_path):
    (tmp_path / name).write_bytes(b"\xff" * 64)
    with pytest.raises(ModelError, match=words):
        frontends.load(tmp_path / name)


def test_folders_and_missing_files(tmp_path):
    with pytest.raises(UsageError, match="No such file"):
        frontends.load(tmp_path / "absent.tflite")
    with pytest.raises(ModelError, match="a folder"):
        frontends.load(tmp_path)
    (tmp_path / "saved_model.pb").touch()
    with pytest.raises(ModelError, match="from_saved_model"):
        frontends.load(tmp_path)


def test_a_line_break_in_the_name_does_not_break_the_message(tmp_path):
    (path := tmp_path / "two\nlines").touch()
    with pytest.raises(ModelError, match=r"two\\nlines: the file is empty"):
        frontends.load(path)


def test_the_content_decides_and_not_the_name(tmp_path):
    (path := tmp_path / "mon modèle.onnx").write_bytes(small_model())
    assert frontends.load(str(path)).outputs[0].shape == (1, 3)


def test_a_tflite_file_cut_anywhere_says_so(tmp_path):
    content, path = small_model(), tmp_path / "cut.tflite"
    for length in range(8, len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(ModelError, match="cut short"):
            frontends.load(path)


def huge_input(m):
    return m.op("RELU", [m.input([2**31 - 1] * 3)], m.tensor([]))


def huge_state(m):
    return m.op("RELU", [m.tensor([2**15, 2**15], isVariable=True)], m.tensor([]))


def huge_fill(m):
    return m.op("FILL", [m.constant([2**16, 2**16]), m.constant(np.float32(1))], m.tensor([]))


def huge_range(m):
    return m.op("RANGE", [m.constant(0), m.constant(2**31 - 1), m.constant(1)], m.tensor([], "int32"))


def huge_resize(m):
    return m.op("RESIZE_NEAREST_NEIGHBOR", [m.input([1, 1, 1, 1]), m.constant([1, 2**25])], m.tensor([]))


def huge_window(m):
    options = {"strideH": 1, "strideW": 1, "filterHeight": 2**30, "filterWidth": 2**30}
    return m.op("MAX_POOL_2D", [m.input([1, 2, 2, 1])], m.tensor([]), "Pool2D", **options)


def many_axes(m):
    return m.op("BROADCAST_ARGS", [m.constant([1] * 40), m.constant([1])], m.tensor([], "int32"))


def long_fold(m):
    x = m.op("FILL", [m.constant([2**22]), m.constant(np.float32(1))], m.tensor([]))
    for _ in range(500):
        x = m.op("ADD", [x, x], m.tensor([]), "Add")
    return x


def large_activations(m):
    x = m.input([2**25])
    for _ in range(20):
        x = m.op("TANH", [x], m.like(x))
    return x


def many_operators(m):
    x = m.op("RELU", [m.input([1])], m.tensor([1]))
    m.subgraph.operators *= limits.NODES + 1
    return x


@pytest.mark.parametrize(
    "write",
    [
        huge_input,
        huge_state,
        huge_fill,
        huge_range,
        huge_resize,
        huge_window,
        many_axes,
        long_fold,
        large_activations,
        many_operators,
    ],
)
def test_a_small_file_cannot_ask_for_much(write, tmp_path):
    m = Writer()
    (path := tmp_path / "greedy.tflite").write_bytes(m.finish(write(m)))
    assert_refused_cheaply(path)


def test_sizes_are_judged_before_any_operator_is_read(tmp_path):
    m = Writer()
    m.op("RELU", [m.tensor([1])], m.tensor([1]))  # reads what nothing has written
    (path := tmp_path / "greedy.tflite").write_bytes(m.finish(large_activations(m)))
    assert_refused_cheaply(path)


def test_a_file_past_the_limit_is_not_read(tmp_path):
    with (path := tmp_path / "large.tflite").open("wb") as file:
        file.write(small_model())
        file.truncate(limits.FILE_BYTES + 1)
    assert_refused_cheaply(path)
