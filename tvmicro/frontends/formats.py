"""Tells a model's format from its first bytes, and says what to do with the files that people mistake for one."""

import re

from tvmicro.errors import ModelError

_KERAS = "this is a Keras model. Convert it with tf.lite.TFLiteConverter.from_keras_model(model).convert()."
_PYTORCH = (
    "this is a PyTorch file. Load it, then export it with torch.onnx.export(model, example_inputs, 'model.onnx')."
)
_ARCHIVE = "this is an archive. Unpack it, and give the .tflite or .onnx file inside."

# The first pattern that matches the start of the file decides.
_MISTAKES = {
    rb"\Z": "the file is empty. Export or download it again.",
    rb"version https://git-lfs": "this is a Git LFS pointer, not the model. Run `git lfs pull` in its repository.",
    rb"\x89HDF": _KERAS,
    rb"PK\x03\x04.*(metadata\.json|config\.json|\.weights\.h5)": _KERAS,
    rb"PK\x03\x04.*(\.pkl|/data/|/archive_format)": _PYTORCH,
    rb"\x80[\x02-\x05]": _PYTORCH,
    rb'.{8}\{"': "this is a safetensors file, with only weights. Load them into the model and export that to ONNX.",
    rb"....ET\d\d": "this is an ExecuTorch program. Export the PyTorch model with torch.onnx.export instead.",
    rb"....ORTM": "this is ONNX Runtime's own format. Give the .onnx file that it was made from.",
    rb"PK\x03\x04|\x1f\x8b|BZh|\xfd7zXZ|.{257}ustar": _ARCHIVE,
    rb"\x93NUMPY": "this is a NumPy array, not a model. Give a .tflite or .onnx file.",
    rb"(\xef\xbb\xbf)?\s*<": "this is a web page, not the model. Download the raw file.",
    rb"[\t-~\x80-\xff]*?0x54,\s*0x46,\s*0x4[cC],\s*0x33": (
        "this is a model as a C array. Give the .tflite file, or keep only the numbers and run `xxd -r -p` on them."
    ),
}
_BY_SUFFIX = {
    ".pb": "this is not ONNX. Convert a TensorFlow graph with tf.lite.TFLiteConverter.",
    ".tflite": "the file lacks TFLite's identifier, so it is damaged or something else. Export or download it again.",
}


def identify(content: bytes, suffix: str) -> str:
    """The name of the frontend that reads it."""
    if content[4:8] == b"TFL3":
        return "tflite"
    suffix = suffix.lower()
    # ONNX has no magic number, but writers start with field 1, the IR version. So does a SavedModel, with version 1.
    if re.match(rb"\x08[\x02-\x7f]", content):
        return "onnx"
    for pattern, advice in _MISTAKES.items():
        if re.match(pattern, content[:4096], re.DOTALL):
            raise ModelError(advice)
    if suffix == ".onnx":
        return "onnx"
    raise ModelError(_BY_SUFFIX.get(suffix, "this is neither TFLite nor ONNX. Give a .tflite or .onnx file."))
