import itertools
import math
import statistics

import numpy as np
import pytest

from tvmicro.tuning.trial import Readings
from tvmicro.tuning.tuners import TUNERS

SIZES = [1, 2, 4, 8, 16]
SPACE = [
    {"family": family, "rows": rows, "columns": columns, "unroll": unroll, "copy": copy}
    for family, rows, columns, unroll, copy in itertools.product("ab", SIZES, SIZES, SIZES, (False, True))
]
ESTIMATES = [1 + 1 / c["rows"] + 1 / c["columns"] + 0.5 / c["unroll"] + 0.2 * (c["family"] == "b") for c in SPACE]
# What the estimate does not know: large tiles spill, copying pays, and so does the other family.
TIMES = [
    estimate * (1 + c["rows"] * c["columns"] / 100) * (0.9 if c["copy"] else 1) * (0.8 if c["family"] == "b" else 1)
    for c, estimate in zip(SPACE, ESTIMATES, strict=True)
]


def order(name, seed, space=SPACE, estimates=ESTIMATES, times=TIMES):
    tuner, tried = TUNERS[name](space, estimates, np.random.default_rng(seed)), {}
    while batch := list(itertools.islice(tuner.propose(tried), 4)):
        tried |= {index: times[index] for index in batch}
        yield from batch


@pytest.mark.parametrize("name", TUNERS)
def test_every_candidate_comes_once_whatever_fails(name):
    times = [math.inf if index % 3 else time for index, time in enumerate(TIMES[::12])]
    assert sorted(order(name, 0, SPACE[::12], ESTIMATES[::12], times)) == list(range(len(times)))
    assert list(order(name, 0, [{}], [1], [1])) == [0]


@pytest.mark.parametrize("name", ["random", "ga", "model"])
def test_the_seed_decides(name):
    first, again, other = (list(itertools.islice(order(name, seed), 12)) for seed in (1, 1, 2))
    assert first == again != other


def test_learning_beats_chance_and_the_estimate_alone():
    def needed(indices):
        return next(count for count, index in enumerate(indices, 1) if TIMES[index] <= 1.02 * min(TIMES))

    median = {name: statistics.median(needed(order(name, seed)) for seed in range(9)) for name in TUNERS}
    assert median["model"] < median["ga"] < median["random"]
    assert median["model"] < needed(np.argsort(ESTIMATES)) / 3


def settle(read, least, rival):
    readings = Readings(least)
    while not readings.suffice(rival):
        readings.add(read())
    return readings.time


def timer(*rounds):
    left = list(rounds)
    return lambda: left.pop(0), left


def test_a_noisy_timer_is_read_until_the_fastest_readings_agree():
    read, left = timer([150, 100, 900], [130, 100.2, 170], [100.4, 400, 120], [1, 1, 1])
    assert settle(read, least=10, rival=100) == 100.2
    assert len(left) == 1


def test_a_clear_loser_is_not_timed_to_the_end():
    read, left = timer(*([200 + 10 * n, 300, 400] for n in range(8)))
    assert settle(read, least=10, rival=100) == 210
    assert len(left) == 6


def test_impossible_readings_never_count():
    assert settle(timer([0, 100, 3], [math.inf, 100, 100])[0], least=10, rival=100) == 100
    assert settle(timer([20, 100, 100], *[[100] * 3] * 7)[0], least=10, rival=100) == 100
    assert settle(lambda: [0, 0, 0], least=0, rival=100) == math.inf
