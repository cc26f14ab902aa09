"""Winograd's transforms along one axis, as C expressions. Common terms repeat, and the C compiler shares them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Transform:
    weights: tuple[tuple[int, ...], ...]  # a row for each point, still to be divided
    divisors: tuple[int, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    operations: int  # in each set of formulas, roughly

    @property
    def filters(self) -> list[str]:
        """`weights` as formulas. The middle tap comes last, since pairs of points differ only in its sign."""
        taps = sorted(range(len(self.weights[0])), key=lambda tap: tap == 1)
        terms = ([(row[tap], f"{{{tap}}}") for tap in taps if row[tap]] for row in self.weights)
        return [
            " ".join(f"{'-' if n < 0 else '+'} {f'{abs(n)}.0f * ' * (abs(n) > 1)}{tap}" for n, tap in row)[2:]
            for row in terms
        ]


TRANSFORMS = {  # by (outputs, taps)
    (1, 1): Transform(((1,),), (1,), ("{0}",), ("{0}",), 0),
    (1, 3): Transform(((1, 0, 0), (0, 1, 0), (0, 0, 1)), (1, 1, 1), ("{0}", "{1}", "{2}"), ("{0} + {1} + {2}",), 1),
    (2, 3): Transform(
        ((1, 0, 0), (1, 1, 1), (1, -1, 1), (0, 0, 1)),
        (1, 2, 2, 1),
        ("{0} - {2}", "{1} + {2}", "{2} - {1}", "{1} - {3}"),
        ("{0} + {1} + {2}", "{1} - {2} - {3}"),
        4,
    ),
    (4, 3): Transform(
        ((1, 0, 0), (1, 1, 1), (1, -1, 1), (1, 2, 4), (1, -2, 4), (0, 0, 1)),
        (4, -6, -6, 24, 24, 1),
        (
            "({4} - {2}) + 4.0f * ({0} - {2})",
            "({4} - 4.0f * {2}) + ({3} - 4.0f * {1})",
            "({4} - 4.0f * {2}) - ({3} - 4.0f * {1})",
            "({4} - {2}) + 2.0f * ({3} - {1})",
            "({4} - {2}) - 2.0f * ({3} - {1})",
            "({5} - {3}) - 4.0f * ({3} - {1})",
        ),
        (
            "({1} + {2}) + ({3} + {4}) + {0}",
            "({1} - {2}) + 2.0f * ({3} - {4})",
            "({1} + {2}) + 4.0f * ({3} + {4})",
            "({1} - {2}) + 8.0f * ({3} - {4}) + {5}",
        ),
        20,
    ),
}
