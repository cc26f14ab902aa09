import random
from pathlib import Path

import pytest

from tests.rpc import sanitized
from tvmicro.resources import TEMPLATES
from tvmicro.rpc import framing

HERE = Path(__file__).parent
ROWS = [line.split("|") for line in (HERE / "frames.txt").read_text().splitlines()[1:]]
VECTORS = [pytest.param(bytes.fromhex(stream), expected.split(), id=what.strip()) for what, stream, expected in ROWS]


@pytest.fixture(scope="module")
def in_c(tmp_path_factory):
    server = TEMPLATES / "crt" / "server"
    tool = tmp_path_factory.mktemp("frames") / "tool"
    sanitized.build(tool, HERE / "frame_tool.c", server / "tvmicro_frame.c", f"-I{server}")
    return lambda stream: [line.split() for line in sanitized.run(tool, stream).decode().splitlines()]


def in_python(pieces):
    decoder = framing.Decoder()
    return [item.hex() if isinstance(item, bytes) else "corrupt" for piece in pieces for item in decoder.feed(piece)]


@pytest.mark.parametrize(("stream", "expected"), VECTORS)
def test_both_decoders_agree_with_the_vectors(stream, expected, in_c):
    assert in_python([stream]) == expected
    assert in_python(bytes([byte]) for byte in stream) == expected
    assert [line[0] for line in in_c(stream)] == expected


def test_the_crc_is_the_standard_one():
    assert framing.encode(b"123456789") == b"\x00\x0e123456789\x26\x39\xf4\xcb\x00"


def test_both_encoders_give_the_same_bytes(in_c):
    generator = random.Random(0)
    messages = [
        bytes(generator.choices([0, 1, 255], [zeros, 100, 100], k=size)) for size in range(1, 800) for zeros in (0, 1)
    ]
    frames = [framing.encode(message) for message in messages]
    assert in_c(b"".join(frames)) == [[m.hex(), frame.hex()] for m, frame in zip(messages, frames, strict=True)]


def test_too_large_differs_from_corrupt(in_c):
    verdicts = in_c(b"".join(framing.encode(b"\x01" * size) for size in (1024, 1025, 5000, 1)))
    assert [line[0] for line in verdicts] == ["01" * 1024, "too-large", "too-large", "01"]
