"""The boards that a run of the tuner uses, and the ways to them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from tvmicro import boards
from tvmicro.boards import Board
from tvmicro.boards.access import ANY, Route, farm
from tvmicro.errors import UsageError

# Boards of one kind may differ in these.
_OWN_KEYS = {"name", "aliases", "description", "remote", "port", "flash_command"}


@dataclass(frozen=True)
class Station:
    """One board, and the way to it."""

    board: Board
    route: Route = ANY

    def __str__(self) -> str:
        return str(self.route.place or self.route.probe_serial or self.route.port or self.board.name)


def stations(names: Sequence[Board | str], ports: Sequence[str], probe_serials: Sequence[str]) -> list[Station]:
    """The nth board goes with the nth port and the nth probe. One board's name may stand for all."""
    found, count = list(map(boards.find_board, names)), max(len(names), len(ports), len(probe_serials))
    if len(found) not in (1, count) or {len(ports), len(probe_serials)} - {0, count} or not found:
        raise UsageError(
            f"{len(found)} boards, {len(ports)} ports and {len(probe_serials)} probes do not pair up. "
            "Name one board or each, and give each a port or none, and each a probe or none."
        )
    first = found[0]
    for board in found:
        if (board.model_dump(exclude=_OWN_KEYS), board.unit) != (first.model_dump(exclude=_OWN_KEYS), first.unit):
            raise UsageError(f"{first.name} and {board.name} are not of one kind. Tune for each in a run of its own.")
    if not first.physical and (ports or probe_serials):
        raise UsageError(f"{first.name} is started anew for each image, so it has no port or probe. Leave them out.")
    if any(len(set(links)) < len(links) for links in (ports, probe_serials)):
        raise UsageError("a port or a probe is given twice. Give each board its own.")
    own_ports = {getattr(board, "port", None) for board in found} - {None}
    if first.physical and count > 1 and not (ports or probe_serials or len(own_ports) == count):
        raise UsageError(f"{count} boards need telling apart. Give each a --probe-serial; `tvmicro boards` lists them.")
    routes = [Route(ports[n] if ports else None, probe_serials[n] if probe_serials else None) for n in range(count)]
    return [Station(found[n % len(found)], route) for n, route in enumerate(routes)]


@contextmanager
def at_places(named: Sequence[Station], wanted: Sequence[str], wait: float) -> Iterator[Sequence[Station]]:
    """The stations, or the board at every free place that is wanted. These are held until the end."""
    if not wanted:
        yield named
        return
    if len(named) > 1 or named[0].route != ANY:
        raise UsageError("places have their own ports and probes. Name one board, and leave the others out.")
    with farm.hold(wanted, wait, every=True) as places:
        yield [Station(named[0].board, Route(place=place)) for place in places]
