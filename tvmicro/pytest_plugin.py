"""Runs a project's device tests on the boards that the command line names. See docs/pytest-plugin.md.

pytest loads this in every project where tvmicro is installed, so the rest of tvmicro loads only when it is used.
"""

import argparse
import functools
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack
from types import ModuleType
from typing import TYPE_CHECKING, Any

import pytest

from tvmicro.errors import Error

if TYPE_CHECKING:
    from tvmicro.boards import Board, Firmware
    from tvmicro.boards.access import Route
    from tvmicro.deploy.accuracy import Evaluation
    from tvmicro.rpc import Session

# Each is --tvmicro-NAME, and also plain --NAME unless the project or another plugin has such an option.
_OPTIONS: dict[str, dict[str, Any]] = {
    "board": {"action": "append", "default": [], "help": "run device tests on this board (repeatable)"},
    "port": {"help": "the physical board's serial port or URL, if it is not to be found by itself"},
    "probe-serial": {"help": "the debug probe to use, if several are attached"},
    "place": {"help": "the place of a labgrid farm to hold for the tests: its name, or tags such as board=x"},
    "wait": {"type": float, "default": 0.0, "help": "seconds to wait for a free place"},
    "min-accuracy": {"help": "what the fixture `evaluate` asks of a model, such as 0.95 or 95%%"},
}
_KEYS = [name.replace("-", "_") for name in _OPTIONS]
_PLAIN = pytest.StashKey[list[str]]()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tvmicro", "tvmicro (`tvmicro-` may be left out, unless that name is taken)")
    for name, settings in _OPTIONS.items():
        group.addoption(f"--tvmicro-{name}", metavar=name.upper(), **settings)
    parser.addini("tvmicro_boards", "boards to use without --board", type="args", default=["host"])


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None]:
    """Plain names are never declared, so they cannot clash. Those that nobody else declares are spelled out."""
    plain = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in _OPTIONS:
        plain.add_argument(f"--{name}", nargs="?")
    # pytest looks for conftest.py beside its paths, and takes the value of an unknown option for one.
    paths = parser.parse_known_args(plain.parse_known_args(args)[1]).file_or_dir
    early_config.known_args_namespace.file_or_dir = paths
    yield
    known, unknown = parser.parse_known_and_unknown_args(args)
    for index, word in enumerate(args):
        if word in unknown and word.partition("=")[0] in [f"--{name}" for name in _OPTIONS]:
            args[index] = f"--tvmicro-{word[2:]}"
    early_config.stash[_PLAIN] = [key for key in _KEYS if key not in known]


def _lend(config: pytest.Config) -> None:
    """A conftest.py may read and set the options by their plain names."""
    for key in config.stash.get(_PLAIN, []):
        vars(config.option).setdefault(key, config.getoption(f"tvmicro_{key}"))


def _take_back(config: pytest.Config) -> None:
    for key in config.stash.get(_PLAIN, []):
        setattr(config.option, f"tvmicro_{key}", config.getoption(key))


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    _lend(config)
    return (yield)


@pytest.hookimpl(wrapper=True)
def pytest_collection(session: pytest.Session) -> Generator[None, object, object]:
    """A conftest.py that is found only now gets its own default for an option of such a name."""
    for key in session.config.stash.get(_PLAIN, []):
        if not session.config.getoption(key):
            delattr(session.config.option, key)
    try:
        return (yield)
    finally:
        _lend(session.config)


@pytest.hookimpl(trylast=True)  # so that a conftest.py may choose the boards
def pytest_configure(config: pytest.Config) -> None:
    def find(name: str) -> "Board":
        from tvmicro.boards import find_board

        try:
            return find_board(name)
        except Error as error:
            raise pytest.UsageError(str(error)) from None

    _take_back(config)
    names = [find(name).name for name in config.getoption("tvmicro_board")] or config.getini("tvmicro_boards")

    @pytest.fixture(scope="session", params=list(dict.fromkeys(names)))
    def board(request: pytest.FixtureRequest) -> "Board":
        """Each of the chosen boards in turn."""
        return find(request.param)

    # A fixture with parameters, unlike pytest_generate_tests, yields to a project's own `board`.
    plugin = ModuleType(f"{__name__}.boards")
    vars(plugin)["board"] = board
    config.pluginmanager.register(plugin)


@pytest.fixture
def firmware(board: "Board") -> "Firmware":
    """What `session` runs: no functions at all, until a test module defines a `firmware` of its own."""
    from tvmicro.boards.firmware import build_firmware
    from tvmicro.module import Module

    return build_firmware(Module({}, ()), board)


@pytest.fixture(scope="session")
def tvmicro_route(pytestconfig: pytest.Config) -> Iterator[Callable[["Board"], "Route"]]:
    """The way to a board. A place is held from its first use to the end of the tests."""
    from tvmicro.boards import find_board
    from tvmicro.boards.access import ANY, Route, farm

    keys = "board", "port", "probe_serial", "place", "wait"
    chosen, port, probe_serial, wanted, wait = (pytestconfig.getoption(f"tvmicro_{key}") for key in keys)
    only_board = len(chosen) == 1

    @functools.cache
    def route() -> Route:
        return Route(port, probe_serial, held.enter_context(farm.hold([wanted], wait))[0] if wanted else None)

    if wanted and not only_board and not any(find_board(name).physical for name in chosen):
        raise pytest.UsageError("--place needs the one --board that is there.")
    with ExitStack() as held:
        yield lambda board: route() if board.physical or only_board else ANY


@pytest.fixture
def connect(tvmicro_route: Callable[["Board"], "Route"]) -> Iterator[Callable[["Firmware"], "Session"]]:
    """Opens a session on some firmware, by the chosen port, probe or place. It is closed when the test ends."""
    from tvmicro import api

    def open_session(firmware: "Firmware") -> "Session":
        route = tvmicro_route(firmware.board)
        return sessions.enter_context(api.connect(firmware, route.port, route.probe_serial, place=route.place))

    with ExitStack() as sessions:
        yield open_session


@pytest.fixture
def session(connect: Callable[["Firmware"], "Session"], firmware: "Firmware") -> "Session":
    """A session on a freshly started `firmware`."""
    return connect(firmware)


@pytest.fixture
def evaluate(session: "Session", request: pytest.FixtureRequest) -> Callable[..., "Evaluation"]:
    """Runs labelled data on the model in `firmware`. The test fails below `min_accuracy`, or else --min-accuracy."""
    from tvmicro.deploy import ModelSession
    from tvmicro.sizes import parse_share

    def run(data: Any, min_accuracy: float | str | None = None, **options: Any) -> "Evaluation":
        __tracebackhide__ = True
        if not isinstance(session, ModelSession):
            pytest.fail("`evaluate` needs a model. Define a fixture `firmware` that builds one.")
        wanted = request.config.getoption("tvmicro_min_accuracy") if min_accuracy is None else min_accuracy
        least = None if wanted is None else parse_share(str(wanted))
        result = session.evaluate(data, **options)
        request.node.user_properties.append(("accuracy", result.accuracy))
        if least is not None and (shortfall := result.shortfall(least)):
            worst = (f"{x.name}: {x.expected} taken for {x.found}" for x in result.mistakes[:5] if x.expected)
            pytest.fail("\n".join([shortfall, *worst]))
        return result

    return run
