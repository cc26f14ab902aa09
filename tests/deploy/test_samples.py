import numpy as np
import pytest

from tvmicro.deploy.data import open_data
from tvmicro.deploy.samples import as_runs
from tvmicro.errors import UsageError
from tvmicro.graph import Builder

NET = Builder()
IMAGE = NET.input((1, 2, 3, 1), np.int8, name="image", scale=0.5, zero_point=10)
MODEL = NET.build(NET.relu(IMAGE))
VALUES = np.arange(6, dtype=np.int8)


def read(path):
    data = open_data([path], MODEL)
    return [data.sample(example)[0].ravel().tolist() for example in data]


@pytest.mark.parametrize(
    ("shape", "runs"), [((1, 2, 3, 1), 1), ((2, 3), 1), ((6,), 1), ((4, 2, 3, 1), 4), ((4, 1, 2, 3, 1), 4), ((2, 6), 2)]
)
def test_shapes_that_people_have(shape, runs):
    assert as_runs(np.resize(VALUES, shape), IMAGE).tolist() == [VALUES.reshape(IMAGE.shape).tolist()] * runs


@pytest.mark.parametrize("shape", [(3, 2), (1, 3, 2, 1), (12,), (0, 2, 3), ()])
def test_a_wrong_shape_names_both(shape):
    with pytest.raises(UsageError) as error:
        as_runs(np.zeros(shape, np.int8), IMAGE)
    assert f"(1, 2, 3, 1), and the data has {shape}" in str(error.value)


def test_floats_are_quantised_and_it_is_said(caplog):
    assert as_runs([0, 0.25, -0.25, 1.1, 1e9, -np.inf], IMAGE).ravel().tolist() == [10, 11, 9, 12, 127, -128]
    assert "scale 0.5 and zero point 10; 2 of 6 were out of range" in caplog.text


@pytest.mark.parametrize(
    ("values", "message"),
    [(VALUES.astype(np.uint8), "could mean"), (np.full(6, 200), "from -128 to 127"), (np.full(6, np.nan), "NaN")],
)
def test_values_that_would_be_misread(values, message):
    with pytest.raises(UsageError, match=message):
        as_runs(values, IMAGE)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("x.npy", lambda file: np.save(file, np.asfortranarray(VALUES.reshape(2, 3).astype(">i4")))),
        ("x.npz", lambda file: np.savez(file, input0=VALUES, output0=VALUES * 0)),
        ("x.NPZ", lambda file: np.savez(file, image=VALUES, label=3)),
        ("x.npz", lambda file: np.savez_compressed(file, features=VALUES)),
        ("x.BIN", lambda file: file.write(VALUES.tobytes())),
    ],
)
def test_files(name, save, tmp_path):
    with (tmp_path / name).open("wb") as file:
        save(file)
    assert read(tmp_path / name) == [VALUES.tolist()]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.npy", b"", "NumPy"),
        ("x.txt", b"1,2\n", "NumPy"),
        ("x.npz", b"PK\3\4", "NumPy"),
        ("x.bin", b"1234567", "7 bytes"),
    ],
)
def test_files_that_cannot_be_read(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UsageError, match=message):
        read(tmp_path / name)


@pytest.mark.parametrize("runs", [1, 3])
def test_a_file_with_any_byte_damaged_is_read_or_refused(runs, tmp_path):
    np.savez_compressed(path := tmp_path / "x.npz", input0=[VALUES] * runs)
    whole, refusals = path.read_bytes(), 0
    for at in range(len(whole)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        try:
            assert read(path) == [VALUES.tolist()] * runs
        except UsageError:
            refusals += 1
    assert refusals > len(whole) / 3
