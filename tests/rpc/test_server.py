"""The C server alone, under AddressSanitizer and UBSan."""

import random
import struct
from collections import Counter
from pathlib import Path

import pytest

from tests.device.functions import c_function
from tests.rpc import sanitized
from tvmicro import boards
from tvmicro.boards.platform import runtime_files
from tvmicro.boards.server import server_application
from tvmicro.module import Module
from tvmicro.rpc import framing
from tvmicro.rpc.protocol import HEADER, Kind, Reason, words

SOURCE = "#include <stdint.h>\nvoid touch(uint8_t *bytes, int32_t value) { bytes[0] = bytes[3] = (uint8_t)value; }\n"
UINT8 = 0x7501
EDGES = [0, 1, 2, 3, 4, 16, 100, 243, 251, 252, 256, 600, 3000, 2**16, 2**31 - 1, 2**31, 2**32 - 96, 2**32 - 1]


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    module = Module({"touch.c": SOURCE}, (c_function("touch", ("uint8", (4,)), int),))
    files = server_application(module, boards.find_board("host").changed(frame=256)).files
    for name, text in {**files, **runtime_files("crt/*.h")}.items():
        (folder / Path(name).name).write_text(text)
    port = Path(__file__).with_name("fuzz_port.c")
    program = sanitized.build(folder / "server", port, *folder.glob("*.c"), f"-I{folder}")

    def replies(frames):
        messages = framing.Decoder().feed(sanitized.run(program, b"".join(frames)))
        return [(*HEADER.unpack_from(message), message[HEADER.size :]) for message in messages]

    return replies


def frames_of(requests):
    return [framing.encode(HEADER.pack(i, kind) + body) for i, (kind, body) in enumerate(requests, 1)]


def random_request(generator):
    """Mostly well-formed, with handles that are often those of live arrays."""

    def edge():
        return generator.choice(EDGES)

    handle = generator.choice([0, 0, 112, 224, 16 * generator.randrange(240), edge()])
    shape = generator.choice([[4], [4], [edge() for _ in range(generator.randrange(11))]])
    kind, body = generator.choice(
        [
            (Kind.ALLOCATE, words(generator.choice([UINT8, UINT8, 0x6604, edge()]), *shape)),
            (Kind.FREE, words(handle)),
            (Kind.WRITE, words(handle, edge()) + generator.randbytes(generator.choice([0, 1, 4, 243, 244, 400]))),
            (Kind.READ, words(handle, edge(), edge())),
            (Kind.FILL, words(handle, edge(), edge(), edge())),
            (Kind.DESCRIBE, words(edge(), edge())),
            (generator.choices([Kind.MEMORY, Kind.HELLO], [10, 1])[0], b""),
            (Kind.CALL, words(generator.choice([0, 0, edge()]), generator.randrange(3), edge(), 0, handle, 1, edge())),
            (generator.randrange(256), generator.randbytes(generator.randrange(4))),
        ]
    )
    if generator.random() < 0.1:
        body = body[: generator.randrange(len(body) + 1)] + bytes(generator.randrange(2) * generator.randrange(9))
    return kind, body


@pytest.mark.parametrize("count", [20_000, pytest.param(100_000, marks=pytest.mark.long)])
def test_no_stream_breaks_the_server(serve, count, pytestconfig):
    generator = random.Random(count + pytestconfig.getoption("seed"))
    frames = frames_of([(Kind.HELLO, b""), *(random_request(generator) for _ in range(count))])
    for index in generator.sample(range(1, count), count // 20):
        frame, start = frames[index], generator.randrange(len(frames[index]))
        noise = generator.randbytes(generator.randrange(3))
        frames[index] = frame[:start] + noise + frame[start + generator.randrange(3) :]
    replies = serve([*frames, framing.encode(HEADER.pack(count + 2, Kind.HELLO))])
    kinds = Counter(kind for _, kind, _ in replies)
    assert Kind.FAULT not in kinds
    assert min(kinds[kind] for kind in (Kind.DONE, Kind.REFUSED, Kind.STARTED, Kind.DAMAGED)) > 100
    assert len({body[0] for _, kind, body in replies if kind == Kind.REFUSED}) >= 7
    assert replies[-1][:2] == (count + 2, Kind.DONE)


def test_arrays_fill_the_fastest_region_first(serve):
    allocate = [(Kind.ALLOCATE, words(UINT8, size)) for size in (1000, 500, 500, 2000)]
    memory = (Kind.MEMORY, b"")
    free = [(Kind.FREE, words(handle)) for handle in (0, 672, 1776)]
    _, _, before, *made, refused, _, _, _, after = serve(
        frames_of([(Kind.HELLO, b""), memory, *allocate, *free, memory])
    )
    assert [struct.unpack("<I", body)[0] for _, _, body in made] == [672, 0, 1776]
    assert (refused[1], refused[2][0]) == (Kind.REFUSED, Reason.NO_MEMORY)
    assert before[1:] == after[1:] == (Kind.DONE, words(672 + 2992, 2992 - 96))


def test_nothing_runs_without_a_session(serve):
    assert [kind for _, kind, _ in serve(frames_of([(Kind.MEMORY, b"")]))] == [Kind.BOOTED, Kind.NO_SESSION]
