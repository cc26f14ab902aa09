"""The shapes that a user gives a model's inputs."""

from collections.abc import Mapping, Sequence

from tvmicro.errors import UsageError
from tvmicro.graph.shapes import Shape


def by_name(given: Mapping[str, Shape], names: Sequence[str]) -> dict[str, Shape]:
    """The only input of a model also answers to the empty name."""
    shapes = {names[0] if not name and len(names) == 1 else name: shape for name, shape in given.items()}
    for name in shapes:
        if name not in names:
            problem = f"there is no input named {name!r}" if name else "a shape needs the name of its input"
            raise UsageError(f"{problem}. The model's inputs are {', '.join(map(repr, names))}.")
    return shapes
