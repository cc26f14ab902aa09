"""West's runners: which program each needs, and how each is told which probe to use.

None is ever given --erase or --recover, so a flash erases only the sectors that the image covers.
"""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tvmicro.boards.probes import ProbeError, ProbeKind


@dataclass(frozen=True)
class Runner:
    """`select` is the option that picks a probe. `homes` are places besides PATH where west looks for the program."""

    name: str
    program: str
    probes: tuple[ProbeKind, ...]
    select: str
    source: str
    options: tuple[str, ...] = ()
    debugs: bool = True
    homes: tuple[str, ...] = ()

    def installed(self) -> bool:
        return not self.program or any(
            shutil.which(Path(home, self.program).expanduser()) for home in ("", *self.homes)
        )

    def arguments(self, serial: str) -> list[str]:
        if not re.fullmatch(r"[\w-]*", serial, re.ASCII):  # it ends up in Tcl and in option strings
            raise ProbeError(f"the probe's serial number {serial!r} is garbled. Update the probe's firmware.")
        return ["--runner", self.name, *self.options, *([self.select.format(serial)] if serial else [])]


RUNNERS = {
    runner.name: runner
    for runner in (
        # Its --serial only sets a variable, which many boards' scripts never read.
        Runner("openocd", "openocd", ("ST-LINK",), "--cmd-pre-init=adapter serial {}", "apt install openocd"),
        Runner(
            "stm32cubeprogrammer",
            "STM32_Programmer_CLI",
            ("ST-LINK",),
            "--conn-modifiers=sn={}",
            "ST's STM32CubeProgrammer",
            debugs=False,
            homes=("~/STMicroelectronics/STM32Cube/STM32CubeProgrammer/bin",),
        ),
        Runner("jlink", "JLinkExe", ("J-Link",), "--dev-id={}", "SEGGER's J-Link software"),
        Runner("nrfutil", "nrfutil", ("J-Link",), "--dev-id={}", "Nordic's nRF Util", debugs=False),
        Runner("nrfjprog", "nrfjprog", ("J-Link",), "--dev-id={}", "Nordic's nRF Command Line Tools", debugs=False),
        # It accepts --dev-id and ignores it.
        Runner("linkserver", "LinkServer", ("DAPLink",), "--probe={}", "NXP's LinkServer"),
        # Left alone, pyOCD mass-erases a locked chip on connecting.
        Runner("pyocd", "pyocd", ("DAPLink",), "--dev-id={}", "pip install pyocd", ("--tool-opt=-Oauto_unlock=false",)),
    )
}


def find_runner(name: str) -> Runner:
    """West itself looks for the program of one that is not listed here."""
    return RUNNERS.get(name) or Runner(name, "", (), "--dev-id={}", "")


def probe_kinds(names: Sequence[str]) -> list[ProbeKind]:
    return list(dict.fromkeys(kind for name in names for kind in find_runner(name).probes))


def how_to_install(runners: Sequence[Runner]) -> str:
    return "Install " + " or ".join(f"{runner.program} ({runner.source})" for runner in runners) + ", on PATH."


def choose_runner(
    names: Sequence[str], kind: ProbeKind | None, offered: Sequence[str], found: Sequence[str] = ()
) -> Runner:
    """The first of `names` that suits the probe, that the build `offered`, and that is installed or that it `found`."""
    runners = [find_runner(name) for name in names if name in offered]
    suitable = [runner for runner in runners if not (kind and runner.probes) or kind in runner.probes]
    if not suitable:
        drives = f"both drives a {kind} and " if kind else ""
        raise ProbeError(
            f"none of the board's runners ({', '.join(names)}) {drives}is offered by this "
            f"Zephyr ({', '.join(offered)}). Set `runners` for the board in your boards.yaml."
        )
    for runner in suitable:
        if runner.name in found or runner.installed():
            return runner
    raise ProbeError(f"no program is installed that drives the {kind or 'board'}. {how_to_install(suitable)}")
