import numpy as np
import pytest

import tvmicro
from tests.conftest import DIGITS
from tvmicro.errors import UsageError


def test_the_public_names_are_listed_before_they_load():
    assert set(tvmicro.__all__) <= set(dir(tvmicro))


def test_an_argument_of_the_wrong_kind_is_told_the_way_to_the_right_one():
    model, samples = tvmicro.load(DIGITS), DIGITS.with_name("samples.csv")
    with tvmicro.connect(tvmicro.build(model, "host")) as session:
        for call, advice in (
            (lambda: tvmicro.compile(DIGITS), "tvmicro.load"),
            (lambda: tvmicro.connect(model), "tvmicro.build"),
            (lambda: session.check(np.zeros(64)), "numpy.savez"),
            (lambda: session.evaluate(np.zeros(64)), "numpy.savez"),
            (lambda: session.evaluate(samples, against=DIGITS), "tvmicro.load"),
        ):
            with pytest.raises(UsageError, match=advice):
                call()
