"""The manual's way from Keras and from PyTorch. They are too large to share an environment with the other tests."""

import subprocess

import numpy as np
import pytest

from tests.accuracy.digits import IMAGES, LABELS, SAMPLES, command
from tests.conftest import ROOT
from tests.test_docs import blocks

PYTHON = ROOT / ".venv-frameworks" / "bin" / "python"
KERAS = """
import keras
from keras import layers

keras.utils.set_random_seed(0)
model = keras.Sequential([
    keras.Input((8, 8, 1)), layers.Conv2D(8, 3), layers.BatchNormalization(momentum=0.5), layers.ReLU(),
    layers.MaxPool2D(), layers.Flatten(), layers.Dense(10, activation="softmax"),
])
model.compile(keras.optimizers.Adam(0.02), "sparse_categorical_crossentropy")
model.fit(images[:, 0], labels, epochs=5, verbose=0)
"""
PYTORCH = """
import torch
from torch import nn

torch.manual_seed(0)
images, labels = torch.tensor(images[..., 0]), torch.tensor(labels)
features = nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2)
model = nn.Sequential(*features, nn.Flatten(), nn.Linear(72, 10))
optimizer, example = torch.optim.Adam(model.parameters(), 0.02), images[:1]
for _ in range(40):
    optimizer.zero_grad()
    nn.functional.cross_entropy(model(images), labels).backward()
    optimizer.step()
"""


@pytest.mark.long
@pytest.mark.skipif(
    not PYTHON.exists(), reason="Keras and PyTorch are not in .venv-frameworks; .ci/run puts them there"
)
@pytest.mark.parametrize(("training", "kind"), [(KERAS, "tflite"), (PYTORCH, "onnx")], ids=["keras", "pytorch"])
def test_an_export_becomes_an_int8_model(training, kind, tmp_path, capsys):
    (export,) = [block for block in blocks(ROOT / "docs" / "getting-started.md", "py") if f"float.{kind}" in block]
    np.savez(tmp_path / "data.npz", IMAGES, LABELS)
    program = f"import numpy\nimages, labels = numpy.load('data.npz').values()\n{training}\n{export}"
    subprocess.run([PYTHON, "-c", program], cwd=tmp_path, check=True)
    output = tmp_path / f"digits.{kind}"
    made = command(capsys, "quantize", tmp_path / f"float.{kind}", "--data", SAMPLES, "-o", output, "--json")
    found = command(capsys, "evaluate", output, "--data", SAMPLES, "--json")
    assert not made["exceptions"] and found["accuracy"] >= made["before"]["accuracy"] - 0.01 > 0.85
