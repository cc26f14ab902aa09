import json
import os

import numpy as np
import pytest

import tvmicro
from tests.commands import run_command
from tests.conftest import DIGITS
from tvmicro.graph.builder import Builder

EXAMPLE = DIGITS.parent

needs_zephyr = pytest.mark.skipif(not os.environ.get("ZEPHYR_BASE"), reason="ZEPHYR_BASE is not set")


def cli(*arguments, status=0):
    """What the command prints with --json."""
    result = run_command([*arguments, "--json"])
    assert result.returncode == status, result.stderr
    return json.loads(result.stdout)


def dense_model(inputs, outputs, seed=0, dtype="int8"):
    """Its scores neither saturate nor tie."""
    rng, builder = np.random.default_rng(seed), Builder("dense")
    quantised = {"scale": 0.05, "zero_point": -3} if dtype == "int8" else {}
    hidden = builder.dense(
        builder.input((1, inputs), dtype, **quantised), rng.normal(0, 0.3 / inputs**0.5, (4, inputs)), **quantised
    )
    return builder.build(builder.dense(hidden, rng.normal(0, 0.5, (outputs, 4)), **quantised))


def program_for(model, board, name="net"):
    return tvmicro.compile(model, board=board, name=name)
