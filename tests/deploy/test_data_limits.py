"""Damaged data, and data past a limit, is refused before the memory is spent."""

import os
import zipfile
from collections import Counter

import numpy as np
import pytest
import soundfile
from PIL import Image

from tests.conftest import ROOT
from tests.frontends.fuzz_data import fuzz
from tests.frontends.mutations import time_limit
from tvmicro.deploy.data import Reading, limits, open_data
from tvmicro.errors import UsageError
from tvmicro.graph import Builder


def opened(path, *shape, **options):
    net = Builder()
    return open_data([path], net.build(net.relu(net.input(shape))), Reading(**options))


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 160), marks=pytest.mark.long)], ids=str)
def test_mutants_are_refused_or_read(seeds):
    failures = list(fuzz(seeds, counts := Counter()))
    assert not failures, "\n".join(failures)
    assert min(counts["refused"], counts["read"]) > len(seeds) / 10


@pytest.mark.parametrize("count", [5, 10**12, -4])
def test_an_array_that_claims_more_than_it_holds(count, tmp_path):
    with (path := tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (count, 6)})
        file.write(bytes(4 * 6 * 4))
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.write(path, "input0.npy")
    for name in ("a.npy", "a.npz"):
        with pytest.raises(UsageError, match="not a whole NumPy file"):
            opened(tmp_path / name, 1, 6)


def test_only_an_array_that_is_read_at_once_has_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ARRAY_BYTES", 100)
    np.save(path := tmp_path / "a.npy", np.zeros((9, 6)))
    assert len(opened(path, 1, 6)) == 9
    np.save(path, np.zeros((9, 6), order="F"))
    with pytest.raises(UsageError, match="is 432, past the limit of 100"):
        opened(path, 1, 6)


def test_images(tmp_path):
    Image.new("1", (9000, 9000)).save(path := tmp_path / "a.png", compress_level=1)
    with pytest.raises(UsageError, match="more than 80,000,000 pixels"):
        opened(path, 1, 8, 8, 1, pixel_range=(0, 1), resize="pad")


@pytest.mark.parametrize(
    ("values", "rate", "wanted", "message"),
    [
        ([0], 384_001, 16000, "its sample rate is 384,001"),
        ([0], 8000, 384_001, "--sample-rate is 384,001"),
        ([0], 159, 16000, "from 159 Hz, --sample-rate is 16,000"),
        ([0] * 1001, 16000, 16000, "samples is 1,001"),
        ([0] * 501, 8000, 16000, "samples is 1,002"),
        ([np.nan], 16000, 16000, "NaN"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_sounds(values, rate, wanted, message, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "SOUND_VALUES", 1000)
    soundfile.write(path := tmp_path / "a.wav", np.float32(values), rate, "FLOAT")
    with pytest.raises(UsageError, match=message):
        opened(path, 1, 64, sample_rate=wanted, trim=True)


@pytest.mark.parametrize(
    ("cell", "message"),
    [("0" * 100_000 + "x", "is not a number"), ("1" * 131_073, "is not CSV"), ("1e300", "too large for float32")],
    ids=["long", "too long", "large"],
)
def test_cells(cell, message, tmp_path):
    (path := tmp_path / "a.csv").write_text(f"1,{cell},3\n4,5,6\n")
    with time_limit(1), pytest.raises(UsageError, match=message):
        opened(path, 1, 3)


def test_links_in_a_folder_give_no_sample_twice_and_a_pipe_is_not_waited_for(tmp_path):
    for name in "ab":
        (folder := tmp_path / "set" / name).mkdir(parents=True)
        np.save(folder / "0.npy", np.zeros(3))
    for name, target in enumerate([folder, folder.parent, tmp_path]):
        (folder / str(name)).symlink_to(target)
    assert opened(folder.parent, 1, 3).labels.given == ["a", "b"]
    os.mkfifo(folder / "1.npy")
    with time_limit(1), pytest.raises(UsageError, match=r"1\.npy: this is a broken link, a pipe"):
        list(opened(folder.parent, 1, 3))


def test_the_manual_states_them():
    text = (ROOT / "docs" / "data.md").read_text("utf-8")
    assert all(f"{limit:,}" in text for name, limit in vars(limits).items() if name.isupper())
