"""What the fuzzers share: changes to values and bytes, a limit on time, and the command line."""

import math
import signal
import sys
from collections import Counter
from contextlib import contextmanager

import numpy as np

INTEGERS = [0, 1, -1, 2, 3, 4, 5, 7, 9, 17, 127, -128, 255, 1000, 32767, 65536, 2**24, 2**31 - 1, -(2**31)]
FLOATS = [0.0, -1.0, 1e-45, 1e-20, 1e-6, 0.3, 300.0, 1e20, 3e38, math.inf, math.nan]


def pick(random, options):
    return options[random.integers(len(options))]


def changed(random, value):
    if isinstance(value, bool | np.bool):
        return not value
    if isinstance(value, float | np.floating):
        return pick(random, FLOATS)
    if isinstance(value, int | np.integer):
        return pick(random, [pick(random, INTEGERS), int(value) + 1, int(value) - 1])
    return pick(random, [value[:0], value * 2, value[:-1]])


def edit_list(random, items, is_scalar):
    """Changes, drops or repeats one item."""
    position, way = int(random.integers(len(items))), random.random()
    if is_scalar and way < 0.8:
        items[position] = changed(random, items[position])
    elif way < 0.9:
        del items[position]
    else:
        items.append(items[position])


def mutate_bytes(random, content):
    content, at = bytearray(content), int(random.integers(len(content)))
    way = random.integers(8)
    if way == 0:
        del content[at:]
    elif way == 1:
        content[at:at] = random.bytes(random.integers(1, 9))
    elif way < 5:
        content[at] ^= 1 << random.integers(8)
    else:
        content[at & ~3 : (at & ~3) + 4] = np.int32(pick(random, INTEGERS)).tobytes()
    return bytes(content)


class Hang(BaseException):
    """No Exception, so that the code under test cannot turn it into a refusal."""


@contextmanager
def time_limit(seconds):
    """Of this process's own time, so that a busy machine does not matter. Waiting may take ten times as long."""

    def stop(*_):
        raise Hang(f"still running after {seconds} s")

    previous = {number: signal.signal(number, stop) for number in (signal.SIGPROF, signal.SIGALRM)}
    signal.setitimer(signal.ITIMER_PROF, seconds)
    signal.setitimer(signal.ITIMER_REAL, 10 * seconds)
    try:
        yield
    finally:
        for timer in (signal.ITIMER_PROF, signal.ITIMER_REAL):
            signal.setitimer(timer, 0)
        for number, handler in previous.items():
            signal.signal(number, handler)


def main(fuzz):
    """The arguments are those of the range of seeds."""
    counts = Counter(failed=0)
    for failure in fuzz(range(*map(int, sys.argv[1:])), counts):
        counts["failed"] += 1
        print(failure, flush=True)
    print(dict(counts))
    sys.exit(bool(counts["failed"]))
