"""The physical boards' images, in Renode."""

import shutil

import pytest

import tvmicro
from tests.conftest import DIGITS
from tests.external.helpers import FUNCTIONS, works
from tests.projects.helpers import needs_zephyr
from tvmicro import boards, rpc
from tvmicro.boards.firmware import build_application
from tvmicro.boards.platform import Application
from tvmicro.boards.zephyr import PLATFORM
from tvmicro.errors import UsageError

NAMES = [board.name for board in boards.all_boards() if board.name.startswith("renode_")]
needs_renode = pytest.mark.skipif(not shutil.which("renode"), reason="renode is not on PATH")


@pytest.mark.parametrize("name", NAMES)
def test_the_project_is_the_physical_boards_own(name):
    emulated, physical = (boards.find_board(each) for each in (name, name.removeprefix("renode_")))
    assert PLATFORM.render(Application({}, 0), emulated) == PLATFORM.render(Application({}, 0), physical)


def test_a_missing_description_is_named(installation):
    board = installation.board(NAMES[0]).changed(renode="mine.repl")
    with pytest.raises(UsageError, match=r"mine\.repl`, which is no file.*stm32f746\.repl"):
        tvmicro.connect(build_application(Application({"src/main.c": ""}, 0), board))


@needs_zephyr
@needs_renode
@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
class TestTheImage:
    def test_recovers_from_a_fault_and_a_hang(self, name):
        with tvmicro.connect(tvmicro.build(FUNCTIONS, name)) as session:
            with pytest.raises(rpc.HardFaultError, match=r"undefined instruction\) in te_trap at"):
                session.function("trap")()
            with pytest.raises(rpc.HangError, match="in te_stall at"):
                session.function("stall", 0.01)()
            assert works(session)

    def test_tunes_and_passes_check(self, name):
        """Tuning ends with `check` of the whole model, and fails if that does."""
        result = tvmicro.tune(tvmicro.load(DIGITS), name, trials=6)
        assert result.search.outcomes == {"ok": 6} and "differ" not in (result.rejected or "")
        assert 10_000 < result.measured < 1_000_000
