"""Strategies that choose which candidates of one task to try next."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from tvmicro.graph import Array
from tvmicro.tuning.records import Config

Tried = Mapping[int, float]
"""Scores by place in the space: lower is better, and a trial that failed or has not ended yet has infinity."""


class Tuner(ABC):
    """`estimates` are static, and all equal where there are none."""

    def __init__(self, configs: Sequence[Config], estimates: Sequence[float], rng: np.random.Generator) -> None:
        self._configs, self._estimates, self._rng = configs, np.array(estimates, float), rng

    @abstractmethod
    def propose(self, tried: Tried) -> Iterator[int]:
        """Every untried candidate, in the order in which to try them until more is known."""

    def _untried(self, tried: Tried) -> Array:
        return np.setdiff1d(np.arange(len(self._configs)), list(tried))

    @cached_property
    def _choices(self) -> dict[str, list[object]]:
        """Each choice's value in each candidate: None in a family that lacks it."""
        names = dict.fromkeys(name for config in self._configs for name in config)
        return {name: [config.get(name) for config in self._configs] for name in names}


def _codes(values: Sequence[object]) -> list[int]:
    codes: dict[object, int] = {}
    return [codes.setdefault(value, len(codes)) for value in values]


class Grid(Tuner):
    def propose(self, tried: Tried) -> Iterator[int]:
        return map(int, self._untried(tried))


class Random(Tuner):
    def propose(self, tried: Tried) -> Iterator[int]:
        return map(int, self._rng.permutation(self._untried(tried)))


class Genetic(Tuner):
    """Crosses and mutates the best so far. Not every mix of genes is a candidate, so the nearest one stands in."""

    _FOUNDERS, _PARENTS, _MUTATION = 6, 4, 0.15

    @cached_property
    def _genes(self) -> Array:
        return np.array([_codes(values) for values in self._choices.values()]).reshape(-1, len(self._configs)).T

    def propose(self, tried: Tried) -> Iterator[int]:
        rng, genes, left = self._rng, self._genes, self._untried(tried)
        ranked = sorted((index for index in tried if tried[index] < math.inf), key=tried.__getitem__)
        while left.size:
            distances = rng.random(left.size)
            if len(ranked) >= self._FOUNDERS:
                mother, father = genes[rng.choice(ranked[: self._PARENTS], 2, replace=False)]
                child = np.where(rng.random(mother.size) < 0.5, mother, father)
                child = np.where(rng.random(child.size) < self._MUTATION, genes[rng.integers(len(genes))], child)
                distances += (genes[left] != child).sum(axis=1)
            yield int(left[distances.argmin()])
            left = np.delete(left, distances.argmin())


class CostModel(Tuner):
    """A Gaussian process learns by what factor the static estimate is wrong. The most hopeful candidate is next."""

    _FIRST_DOUBT = 0.1  # about the logarithm of that factor, before any trial
    _WORTH_A_TRIAL = 3  # times the best estimate
    _OPTIMISM, _NOISE, _REACH = 2.0, 0.01, 5.0

    @cached_property
    def _features(self) -> Array:
        """Such that a doubled number is a third as far away as another name."""
        columns = [np.zeros((len(self._configs), 1))]
        for values in self._choices.values():
            numbers = [value for value in values if type(value) in (int, float)]
            if len(numbers) == sum(value is not None for value in values):
                columns.append(np.arcsinh(np.array([[value or 0] for value in values], float)) / 2)
            else:
                columns.append(np.eye(len(set(values)))[_codes(values)] / 2)
        return np.hstack(columns)

    @cached_property
    def _prior(self) -> Array:
        logarithms = np.log(self._estimates)
        return np.asarray(logarithms - logarithms.min())

    @cached_property
    def _lag(self) -> Array:
        """Behind the best estimate. It is bounded, or doubt would lend most hope to the hopeless."""
        return np.asarray(np.tanh(self._prior))

    @cached_property
    def _families(self) -> Array:
        return np.array(_codes([config.get("family") for config in self._configs]))

    def _likeness(self, index: int) -> Array:
        """The covariance of every candidate with this one: by their choices, their family and their estimates."""
        nearness = np.exp(-np.abs(self._features - self._features[index]).sum(axis=1) / self._REACH)
        is_kin = self._families == self._families[index]
        return np.asarray(nearness + is_kin * (nearness + 0.5) + self._lag * self._lag[index])

    def propose(self, tried: Tried) -> Iterator[int]:
        known = [index for index in tried if tried[index] < math.inf]
        errors = np.log([tried[index] for index in known]) - self._prior[known]
        errors -= np.median(errors) if known else 0
        mean, variance = np.zeros(len(self._configs)), 2.5 + self._lag**2
        factors, surprises = np.empty((0, mean.size)), [self._FIRST_DOUBT] * 2

        def observe(index: int, error: float) -> float:
            nonlocal factors, mean, variance
            deviation = math.sqrt(variance[index] + self._NOISE)
            factor = (self._likeness(index) - factors[:, index] @ factors) / deviation
            surprise = float(error - mean[index]) / deviation
            factors, mean = np.vstack([factors, factor]), mean + factor * surprise
            variance = np.maximum(variance - factor**2, 0)
            return surprise

        surprises += [observe(index, error) for index, error in zip(known, errors, strict=True)]
        doubt = math.sqrt(np.mean(np.square(surprises)))
        # A trial without a result counts as one that went as expected, which spreads those of one image.
        for index in sorted(tried.keys() - set(known)):
            observe(index, mean[index])
        left = self._rng.permutation(self._untried(tried))
        while left.size:
            # Each family has its own way of estimating, so one that seems in reach gets a trial before any has two.
            seen = np.delete(self._families, left)
            scouts = ~np.isin(self._families[left], seen) & (self._prior[left] < math.log(self._WORTH_A_TRIAL))
            optimism = self._rng.exponential(self._OPTIMISM)  # mostly cautious, now and then bold
            hopes = (self._prior + mean - optimism * doubt * np.sqrt(variance))[left]
            best = np.lexsort((hopes, ~scouts))[0]
            yield int(left[best])
            observe(left[best], mean[left[best]])
            left = np.delete(left, best)


TUNERS: dict[str, type[Tuner]] = {"random": Random, "grid": Grid, "ga": Genetic, "model": CostModel}
