"""Seeded mutations of valid data, for every reader: `python -m tests.frontends.fuzz_data 10000`.

A mutant is refused with one of our errors, or gives samples that suit the model. Either takes little time and memory.
"""

import io
import logging
import os
import struct
import tempfile
import traceback
import tracemalloc
import warnings
import zipfile
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import scipy.signal  # noqa: F401 (imported before time and memory are counted)
import soundfile
from PIL import Image

from tests.frontends.mutations import FLOATS, INTEGERS, Hang, main, mutate_bytes, pick, time_limit
from tvmicro.codegen.streaming import stream
from tvmicro.deploy.data import Reading, open_data
from tvmicro.deploy.vectors import Vectors
from tvmicro.errors import UsageError
from tvmicro.graph import Builder

SECONDS, MOST_BYTES, MOST_SAMPLES = 3, 200 << 20, 200
CLASSES = 3
TYPES = [
    ">f4",
    "<f2",
    "<f8",
    "|i1",
    "|u1",
    "<i8",
    "<u8",
    "|b1",
    "<c8",
    "<U3",
    "<U0",
    "|S2",
    "|O",
    "<M8[s]",
    "(2,)f4",
    "f4,f4",
]
CELLS = [
    "",
    "nan",
    "-inf",
    "1e999",
    "1e-999",
    '"',
    "#",
    "1,5",
    "1.2.3",
    "0x10",
    "1_0",
    "٣",
    "²",
    "\0",
    "\r",
    "label",
    "-1",
]
CELLS += ["9" * 5000, "0" * 100_000 + "x", "1" * 100_000 + "x", "a" * 200_000]


def model_for(random, *shape):
    net = Builder()
    data = pick(random, [lambda: net.input(shape), lambda: net.input(shape, "int8", scale=1 / 128)])()
    scale = {"scale": 1} if data.quantization else {}
    return net.build(net.dense(net.reshape(data, (1, -1)), np.ones((CLASSES, data.size)), **scale))


def _npy(random, values):
    """At times its header tells of another type, order or shape."""
    header = np.lib.format.header_data_from_array_1_0(values)
    match random.integers(9):
        case 0:
            header["descr"] = pick(random, TYPES)
        case 1:
            header["fortran_order"] = True
        case 2:
            header["shape"] = (pick(random, [*INTEGERS, 10**12, 2**64]), *values.shape[1:])
        case 3:
            header["shape"] = (*values.shape, pick(random, INTEGERS))
    np.lib.format.write_array_header_1_0(file := io.BytesIO(), header)
    return file.getvalue() + values.tobytes()


def arrays(random):
    values = random.normal(size=(4, 1, 6)).astype(pick(random, ["f2", "f4", "f8", "i2"]))
    if values.dtype.kind == "f" and random.random() < 0.3:
        with np.errstate(all="ignore"):
            values[0, 0, 0] = pick(random, [*FLOATS, 1e300])
    if random.random() < 0.3:
        return pick(random, [(".npy", _npy(random, values)), (".bin", values.tobytes())]), (1, 6), {}
    labels = pick(
        random, [np.arange(4) % 3, np.eye(4, 3), np.array([*"abca"]), np.array([b"\xff"] * 4), np.full(4, 1e20)]
    )
    members = {"input0": values, "labels": labels, "output0": np.zeros((4, CLASSES)), "tolerance": np.array("{}")}
    with zipfile.ZipFile(
        file := io.BytesIO(), "w", pick(random, [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
    ) as archive:
        for name, array in members.items():
            if name == "input0" or random.random() < 0.4:
                archive.writestr(zipfile.ZipInfo(f"{name}.npy"), _npy(random, array), archive.compression)
    return (".npz", file.getvalue()), (1, 6), {}


def table(random):
    rows = [[f"{value:.3f}" for value in random.normal(size=6)] + [str(row % CLASSES)] for row in range(5)]
    rows = pick(random, [rows, [[*"abcdef", "label"], *rows], [row[:2] for row in rows[:3]]])
    for _ in range(random.integers(3)):
        row = pick(random, rows)
        place = pick(random, [0, len(row) - 1, random.integers(len(row))])
        row[place : place + pick(random, [1, 1, 1, 0, 9])] = [pick(random, CELLS)]
    separator = pick(random, ",,;\t |")
    text = pick(random, ["\n", "\r\n", "\r"]).join(map(separator.join, rows))
    reading = pick(
        random,
        [
            {},
            {},
            {"label_column": pick(random, ["last", "7", "0", "f"])},
            {"ignore_column": [*"1234567"][: random.integers(8)]},
        ],
    )
    return (".csv", text.encode(pick(random, ["utf-8"] * 6 + ["utf-8-sig", "utf-16"]))), (1, 6), reading


def sound(random):
    values = random.uniform(-1, 1, (pick(random, [0, 1, 64, 64, 64, 20_000]), pick(random, [1, 1, 1, 2])))
    kind = pick(random, ["PCM_16", "PCM_16", "PCM_U8", "PCM_24", "FLOAT", "DOUBLE", "ULAW"])
    if kind in ("FLOAT", "DOUBLE"):
        values[:1] = pick(random, FLOATS)
    soundfile.write(file := io.BytesIO(), values, 8000, kind, format="WAV")
    content = bytearray(file.getvalue())
    if random.random() < 0.5:  # the channels, the rate, the bits or a chunk's size
        struct.pack_into("<i", content, pick(random, [4, 16, 22, 24, 24, 24, 32, 40]), pick(random, INTEGERS))
    reading = {"sample_rate": pick(random, [None, 8000, 16000, 16000, pick(random, INTEGERS)]), "trim": True}
    reading |= {"channels": "mono", "full_scale": pick(random, [None, None, pick(random, FLOATS)])}
    return (".wav", bytes(content)), (1, 64), reading | {"frame_step": pick(random, [None, pick(random, INTEGERS)])}


def image(random):
    size, suffix = pick(random, [(8, 8), (8, 8), (1, 1), (1, 300), (300, 1), (20, 9)]), pick(random, [".png", ".jpeg"])
    mode = pick(random, ["RGB", "L", *(["1", "P", "LA", "RGBA", "I;16"] if suffix == ".png" else ["CMYK"])])
    picture = Image.fromarray(random.integers(0, 256, size, np.uint8)).convert(mode)
    (exif := Image.Exif())[0x0112] = int(random.integers(10))
    picture.save(file := io.BytesIO(), suffix[1:], exif=exif)
    content, sides = bytearray(file.getvalue()), [pick(random, [0, 1, 9, 9000, 12_000, 65_535]) for _ in range(2)]
    if random.random() < 0.3 and suffix == ".png":
        struct.pack_into(">II", content, 16, *sides)
        struct.pack_into(">I", content, 29, zlib.crc32(content[12:29]))
    elif random.random() < 0.3 and suffix == ".jpeg":
        struct.pack_into(">HH", content, content.index(b"\xff\xc0") + 5, *sides)
    reading = {"resize": pick(random, [None, "stretch", "crop", "pad"]), "channels": pick(random, ["rgb", "gray"])}
    reading |= {"pixel_range": (0, pick(random, [1, 1, 1, pick(random, FLOATS)]))}
    reading |= {"mean": pick(random, [None, None, [pick(random, FLOATS)]])}
    return (suffix, bytes(content)), pick(random, [(1, 8, 8, 3), (1, 1, 8, 8), (1, 64)]), reading


def _disorder(random, root, sample):
    """Adds something odd to a folder of classes."""
    odd = sample.with_name(os.fsdecode(pick(random, [b"odd", b"\xff\xfe", b"a\nb", b" "])) + sample.suffix)
    match random.integers(8):
        case 0:
            odd.symlink_to(pick(random, [root, root.parent, sample.parent, odd, root / "gone"]))
        case 1:
            os.mkfifo(odd)
        case 2:
            odd.touch()
        case 3:
            (root / pick(random, ["A", " a", "9" * 200, odd.name])).mkdir()
        case 4:  # two ways to each level
            for level in range(30):
                (root.parent / f"level{level}").mkdir()
                for name in "lr":
                    (root.parent / f"level{level}" / name).symlink_to(root.parent / f"level{level + 1}")
            odd.symlink_to(root.parent / "level0")
        case 5:
            (deep := sample.parent.joinpath(*"d" * 40)).mkdir(parents=True)
            sample.rename(deep / sample.name)


def mutant(seed, folder):
    """Its path, a model, and the options."""
    random = np.random.default_rng(seed)
    (suffix, content), shape, reading = [arrays, table, sound, image][seed % 4](random)
    content, model = mutate_bytes(random, content) if random.random() < 0.3 else content, model_for(random, *shape)
    if random.random() < 0.15:
        reading["labels"] = folder / "labels.txt"
        reading["labels"].write_text("\n".join(pick(random, [*"abc", *CELLS]) for _ in range(CLASSES)), "utf-8")
    if random.random() < 0.7:
        (path := folder / f"mutant{suffix}").write_bytes(content)
        net = Builder()
        hops = (
            stream(model, **pick(random, [{"hop": 16}, {"front": net.build(net.relu(net.input((1, 32))))}]))
            if suffix == ".wav"
            else model
        )
        return path, pick(random, [model, hops]), reading
    for name in "abc":
        (folder / "set" / name).mkdir(parents=True)
        (sample := folder / "set" / name / f"mutant{suffix}").write_bytes(content)
    _disorder(random, folder / "set", sample)
    return folder / "set", model, reading


def read_all(path, model, options):
    """As `evaluate` and `check` do."""
    data, (tensor,) = open_data([path], model, reading := Reading(**options)), model.inputs
    for example in data.read(data.spread(MOST_SAMPLES)):
        (values,) = data.sample(example)
        assert (values.shape, values.dtype) == (tensor.shape, tensor.dtype)
        assert np.isfinite(values).all() or Path(example.name.partition("[")[0]).suffix in (".npy", ".npz", ".bin")
    assert not path.is_dir() or len(data) == CLASSES
    if data.labels:
        assert set(data.labels.numbered(CLASSES)[1]) <= set(range(CLASSES))
    Vectors.read(path, model, reading)


def fate(seed, folder):
    given = mutant(seed, folder)
    tracemalloc.start()
    try:
        with time_limit(SECONDS), warnings.catch_warnings(action="error"), mock.patch.object(logging.Logger, "warning"):
            read_all(*given)
        return "read"
    except UsageError:
        return "refused"
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < MOST_BYTES, f"it took {peak:,} bytes"


def fuzz(seeds, counts):
    """Yields each failure, and counts what became of the mutants."""
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            try:
                counts[fate(seed, Path(folder))] += 1
            except (Exception, Hang):
                yield f"seed {seed}: {traceback.format_exc(-4)}"


if __name__ == "__main__":
    main(fuzz)
