"""Kernels that look fastest and are flawed."""

from dataclasses import dataclass

import pytest

import tvmicro
from tests.tuning.helpers import chosen, kernel_in_c, lines, trials
from tvmicro import boards, kernels
from tvmicro.graph import Builder, ops
from tvmicro.kernels import Cost, Kernel

SIZE = 256
NEGATE = f"for (int i = 0; i < {SIZE}; i++) y[i] = -x[i];"
HOARD = "volatile char hoard[%d]; for (unsigned i = sizeof hoard; i--;) hoard[i] = 0;"
FLAWS = {
    "wrong": (f"{NEGATE} y[7] += 0.001f;", "wrong_output", "in 1 places, first at byte 28 of the output"),
    "fault": (f"{NEGATE} __builtin_trap();", "fault", "planted"),
    "hang": (f"{NEGATE} for (;;) BARRIER;", "timeout", "planted"),
    "overflow": (NEGATE + HOARD % 4_000_000, "too_large", "stack"),
    "declares its stack": (NEGATE, "too_large", "RAM"),
    "declares its flash": (NEGATE, "too_large", "flash"),
    "overrun": (f"{NEGATE} y[{SIZE}] = 0;", "wrong_output", "wrote 4 bytes outside"),
    "writes a guard's value": (f"{NEGATE} ((uint8_t *)y)[-1] = 0xA5;", "wrong_output", "wrote 1 bytes outside"),
    "changes its input": (f"{NEGATE} *(float *)x = 9;", "wrong_output", "of an input"),
    "adds to its output": (NEGATE.replace("= -", "-= "), "wrong_output", "differs"),
    "syntax": ("this is not C;", "build_error", "error"),
    "generator": (None, "build_error", "KeyError"),
}
BODIES = {flaw: body for flaw, (body, _, _) in FLAWS.items() if body} | {
    "none": NEGATE,
    "hides its stack": NEGATE + HOARD % 1000,
    "fails in place": f"if (x == y) return; {NEGATE}",
}


def plant(monkeypatch, flaws, shortlisted=None, alone=False):
    @dataclass(frozen=True)
    class Planted(Kernel):
        family = "planted"
        flaw: str

        @classmethod
        def candidates(cls, node, target):
            return map(cls, flaws if node.op.name == "neg" else [])

        @classmethod
        def shortlist(cls, node, target):
            return (kernel for kernel in cls.candidates(node, target) if shortlisted in (None, kernel.flaw))

        def cost(self, node, target):
            flash, stack = (2**31 if self.flaw == f"declares its {part}" else 64 for part in ("flash", "stack"))
            return Cost(cycles=900 if self.flaw == "none" else 800, flash=flash, stack=stack)

        def in_place(self, node):
            return self.flaw == "fails in place"

        def build(self, node, target):
            return kernel_in_c(BODIES[self.flaw])

    families = {} if alone else {"generic": kernels.families()["generic"]}
    monkeypatch.setattr(kernels, "_families_in", lambda *packages: {"planted": Planted, **families})
    net = Builder("negate")
    return net.build(net.apply(ops.Unary("neg"), net.input((1, SIZE))))


@pytest.mark.parametrize("board", ["qemu_m4", "host"])
def test_each_flaw_gets_its_outcome_and_costs_only_itself(board, monkeypatch, tmp_path):
    graph, path = plant(monkeypatch, [*FLAWS, "none"]), tmp_path / "records.jsonl"
    result = tvmicro.tune(graph, board, records=path, tuner="grid")
    found = {record["config"].get("flaw", "generic"): record for record in trials(path)}
    for flaw, (_, outcome, cause) in FLAWS.items():
        assert (found[flaw]["outcome"], "time" in found[flaw]) == (outcome, False), found[flaw]
        assert cause in found[flaw]["cause"]
    assert found["none"]["outcome"] == found["generic"]["outcome"] == "ok"
    assert result.search.flashes == 1
    for program in (result.program, tvmicro.compile(graph, boards.find_board(board).cpu, records=path)):
        assert [getattr(kernel, "flaw", "none") for kernel in chosen(program)] == ["none"]


def test_stack_beyond_the_declared_is_caught_where_nothing_overflows(monkeypatch, tmp_path):
    graph = plant(monkeypatch, ["hides its stack"])
    result = tvmicro.tune(graph, "qemu_m4", records=tmp_path / "records.jsonl")
    assert result.search.outcomes == {"too_large": 1, "ok": 1}
    assert chosen(result.program)[0].family == "generic"


def test_a_count_of_instructions_exposes_a_false_estimate(monkeypatch):
    monkeypatch.setitem(BODIES, "lies about time", f"for (int n = 0; n < 20; n++) {{ {NEGATE} BARRIER; }}")
    result = tvmicro.tune(plant(monkeypatch, ["lies about time", "none"]), "qemu_m4")
    assert result.measured < result.untuned / 10


def test_a_layer_with_only_wrong_kernels_is_an_error(monkeypatch):
    with pytest.raises(tvmicro.Error, match=r"every kernel for layer 0.*wrong_output"):
        tvmicro.tune(plant(monkeypatch, ["wrong"], alone=True), "host")


def test_what_fails_only_in_the_whole_model_is_rejected_there_and_at_replay(monkeypatch, tmp_path, caplog):
    monkeypatch.setitem(BODIES, "none", f"for (int n = 0; n < 20; n++) {{ {NEGATE} BARRIER; }}")
    graph, path = plant(monkeypatch, ["none", "fails in place"], "none", alone=True), tmp_path / "records.jsonl"
    result = tvmicro.tune(graph, "qemu_m4", records=path)
    assert result.search.outcomes == {"ok": 2}
    assert "differs from the reference" in lines(path)[-1]["rejected"]
    assert result.measured == result.untuned
    caplog.clear()
    for program in (result.program, tvmicro.compile(graph, board="qemu_m4", records=path)):
        assert chosen(program)[0].flaw == "none"
    assert "untuned kernels stay" in caplog.text


def test_a_full_disk_is_blamed_on_no_candidate(monkeypatch, tmp_path):
    compiler, path = tmp_path / "cc", tmp_path / "records.jsonl"
    compiler.write_text(
        '#!/bin/sh\ncase "$*" in *trials.c*) echo "ld: No space left on device"; exit 1;; esac\nexec cc "$@"\n'
    )
    compiler.chmod(0o755)
    with pytest.raises(boards.BuildError, match=r"No space left on device\. Make room"):
        tvmicro.tune(
            plant(monkeypatch, ["none"]), boards.find_board("host").changed(compiler=str(compiler)), records=path
        )
    assert lines(path) == []


def test_a_broken_toolchain_is_blamed_on_no_candidate(monkeypatch, tmp_path):
    board, path = boards.find_board("host").changed(cflags=["--no-such-flag"]), tmp_path / "records.jsonl"
    with pytest.raises(boards.BuildError, match="no-such-flag"):
        tvmicro.tune(plant(monkeypatch, ["none"]), board, records=path)
    assert lines(path) == []
