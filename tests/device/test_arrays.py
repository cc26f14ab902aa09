import numpy as np
import pytest

from tvmicro import rpc


def test_values_come_back_unchanged(session):
    random = np.random.default_rng(1)
    for values in [
        random.integers(0, 256, 3001, np.uint8),
        random.normal(size=(4, 5)).astype("float32").T,
        np.float32([-0.0, 0.0]),
        np.int16([1, 256]).astype(">i2"),
        np.array(7, "int64"),
        np.zeros((3, 0), "int8"),
        np.array([True, False]),
    ]:
        back = session.array(values).numpy()
        assert back.shape == values.shape
        assert back.astype(values.dtype).tobytes() == values.tobytes()


def test_parts_are_read_and_written(session):
    array = session.zeros((2, 4), "int16")
    array.write([1, 2, 3], offset=2)
    array.fill_bytes(0xFF, 6, 1)
    assert array.numpy().tolist() == [[0, 0, 1, 2], [3, 0, -1, 0]]
    assert array.read(3, 2).tolist() == [2, 3]
    for mistake, message in [
        (lambda: array.write([1, 2], offset=7), "outside"),
        (lambda: array.read(-1, 1), "outside"),
        (lambda: array.write(np.zeros((4, 2))), r"\(4, 2\).*\(2, 4\)"),
        (lambda: array.write([70000], offset=0), "do not fit int16"),
        (lambda: array.write([0.5], offset=0), "do not fit int16"),
        (lambda: session.array(["text"]), "holds numbers"),
        (lambda: session.zeros((2, -1), "int8"), "negative"),
    ]:
        with pytest.raises(rpc.ArrayError, match=message):
            mistake()


def test_arrays_are_aligned_and_start_zeroed(session):
    session.array(np.full(500, 255, "uint8")).free()
    arrays = [session.zeros(3, "uint8") for _ in range(3)]
    address = session.zeros((), "uint32")
    for array in arrays:
        session.function("address_of")(array, address)
        assert address.numpy() % 16 == 0
        assert not array.numpy().any()


def test_a_freed_array_is_an_error(session):
    array = session.zeros(2, "int8")
    array.free()
    array.free()
    successor = session.zeros(2, "int8")
    for use in (array.numpy, lambda: array.write([1, 2]), lambda: session.function("identity")(array, successor)):
        with pytest.raises(rpc.ArrayError, match="freed"):
            use()


def test_running_out_of_memory_gives_both_figures(session):
    free = session.free_memory
    for shape in ((free + 1,), (2**20, 2**20), (2**40,)):
        with pytest.raises(rpc.OutOfMemoryError) as caught:
            session.zeros(shape, "uint8")
        assert f"{np.prod(shape):,} bytes were asked for, and {free:,} are free" in str(caught.value)
    if caught.value.largest < 2**26:
        assert session.zeros(caught.value.largest, "uint8").alive


def test_timings_and_allocations_leak_nothing(session):
    x, y, z = (session.array(np.int8(values)) for values in ([2, 3], [4], [0, 0]))
    free = session.free_memory
    for _ in range(50):
        session.time_evaluator("add", number=3, repeat=1)(x, y, z)
    assert session.free_memory == free
    random = np.random.default_rng(2)
    live = {}
    for step in range(1000):
        slot = random.integers(8)
        if step % 2 and slot in live:
            live[slot].free()
        live[slot] = session.zeros(random.integers(200), "uint8")
    assert session.free_memory < free
    live.clear()
    assert session.free_memory == free
    assert z.numpy().tolist() == [6, 7]
