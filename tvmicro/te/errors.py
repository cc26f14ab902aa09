"""What can be wrong with a computation as its author wrote it."""

from tvmicro.errors import UsageError


class DefinitionError(UsageError):
    """An expression, a tensor or a signature makes no sense."""


class BoundsError(DefinitionError):
    """An index may lie outside its tensor."""


class ScheduleError(DefinitionError):
    """A schedule does not suit its stage."""
