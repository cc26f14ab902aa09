import json
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.commands import run_command
from tests.conftest import DIGITS, ROOT
from tvmicro.cli import COMMANDS

SEVEN, FLOAT = DIGITS.with_name("seven.npy"), DIGITS.with_name("float.tflite")
PAGES = "".join((ROOT / "docs" / page).read_text("utf-8") for page in ("commands.md", "tuning.md"))
DOCUMENTED = set(re.findall(r"[`\"](\w+)[`\"]", PAGES))


def tvmicro(*arguments, status=0):
    done = run_command(arguments, ROOT)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    if "--json" not in arguments:
        return done.stdout + done.stderr
    result = json.loads(done.stdout)
    assert set(result) <= DOCUMENTED
    return result


def test_help_lists_every_command_without_loading_any():
    assert set(COMMANDS) <= set(tvmicro("-h").split())
    loaded = subprocess.check_output([sys.executable, "-c", "import sys, tvmicro.cli; print(*sys.modules)"], text=True)
    assert {"numpy", "rich", "jinja2", "pydantic"}.isdisjoint(loaded.split())


def test_a_commands_help_has_its_own_options_first_and_the_shared_ones_under_headings():
    listed = re.findall(r"^(?:\w[\w ]+:$|  --(?:input|json|ram|resize|port)\b(?!-))", tvmicro("run", "--help"), re.M)
    expected = "Options: --input --json Compiling: --ram Reading data: --resize Reaching the board: --port"
    assert " ".join(listed).split() == expected.split()


def test_compiling_for_a_core_loads_nothing_that_only_boards_need(tmp_path):
    arguments = ["compile", DIGITS, "--cpu", "cortex-m4", "-o", tmp_path]
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "tvmicro", *arguments], capture_output=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.decode().splitlines()}
    assert "jinja2" in loaded
    assert {"onnx", "pydantic", "rich", "serial", "yaml"}.isdisjoint(loaded)


def test_compile_in_a_path_with_spaces_and_accents(tmp_path):
    model = shutil.copy(DIGITS, tmp_path / "mon modèle.tflite")
    result = tvmicro("compile", model, "--cpu", "Cortex-M4", "-o", tmp_path / "ça va", "--ram", "4 KiB", "--json")
    assert result["records_used"] == 0
    assert result["ram"] <= 4096
    assert f"#define MON_MOD_LE_ARENA_SIZE {result['arena']}\n" in (tmp_path / "ça va" / "mon_mod_le.h").read_text()


def test_a_cpu_as_arm_spells_it():
    assert tvmicro("inspect", DIGITS, "--cpu", "Cortex-M0+", "--json")["cpu"] == "cortex-m0plus"


def test_a_refused_compile_writes_nothing(tmp_path):
    assert (
        "needs at least"
        in tvmicro("compile", DIGITS, "-o", tmp_path / "out", "--ram", "100", "--json", status=2)["error"]
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inspect", "absent.tflite"], "Check the path"),
        (["inspect", "\x1b]0;title\x07.tflite"], r"\x1b]0;title\x07"),
        (["inspect", DIGITS, "--cpu", "m4"], "cortex-m4"),
        (["inspect", DIGITS, "--cpu", "Cortex-M52"], "runs the code for cortex-m55"),
        (["debug", sys.executable, "--board", "qemu_m4", "--port", "COM3"], "has no port"),
        (["inspect", DIGITS, "--ram", "lots"], "64K"),
        (["check", DIGITS, "--board", "qemu-m4"], "qemu_m4"),
        (["check", DIGITS, "--board", "qemu_m3", "--cpu", "cortex-m4"], "such as qemu_m4"),
        (["run", DIGITS, "--board", "host", "--input", SEVEN, "-o", SEVEN], "also an input"),
        (["check", DIGITS, "--board", "stm32l4r5"], "with it: nucleo_l4r5zi"),
        (["quantize", FLOAT, "--data", SEVEN, "-o", "small.onnx"], "Name it small.tflite"),
        (["profile", DIGITS, "--board", "host", "--timings", "t.json", "--records", "r"], "Leave out --records"),
    ],
)
def test_bad_usage_gets_one_line(arguments, message):
    (line,) = tvmicro(*arguments, status=2).splitlines()
    assert message in line


def test_inspect_counts_macs_and_says_whether_it_fits():
    result = tvmicro("inspect", DIGITS, "--board", "qemu_m4", "--json")
    assert [layer["macs"] for layer in result["layers"]] == [36 * 16 * 9, 16 * 24 * 144, 3840, 0]
    assert result["fits"]
    text = tvmicro("inspect", DIGITS, "--flash", "2K")
    assert "It does not fit: the model needs at least" in text
    assert "Give --cpu or --chip" in text


def test_run_reads_the_digit_from_floats(tmp_path):
    np.save(tmp_path / "x.npy", (np.load(SEVEN).reshape(8, 8) + 128.0) / 255)
    text = tvmicro("run", DIGITS, "--board", "host", "--input", tmp_path / "x.npy", "-o", tmp_path / "y.npz")
    assert "Quantised the floats" in text
    assert "largest at index 7" in text
    assert np.load(tmp_path / "y.npz")["output0"].tolist() == [[-128] * 7 + [127, -128, -128]]


def test_a_raw_file_that_could_hold_floats_says_how_it_was_read(tmp_path):
    np.load(SEVEN).astype(np.float32).tofile(tmp_path / "x.bin")
    labels, output = tmp_path / "labels.txt", tmp_path / "y.csv"
    labels.write_text("no\nyes\n")
    text = tvmicro("run", DIGITS, "--board", "host", "--input", tmp_path / "x.bin", "--labels", labels, "-o", output)
    assert "y.csv is in NumPy's .npz format" in text
    assert "lists 2 classes, and no output has as many" in text
    assert "as 4 samples of int8. If it holds floats" in text


def test_check_passes_and_fails(tmp_path):
    assert "bit for bit" in tvmicro("check", DIGITS, "--board", "qemu_m4")
    np.savez(tmp_path / "v.npz", input0=np.load(SEVEN), output0=np.zeros(10, np.int8))
    result = tvmicro("check", DIGITS, "--board", "qemu_m4", "--vectors", tmp_path / "v.npz", "--json", status=1)
    assert not result["passed"]


@pytest.mark.parametrize("cpu", ["cortex-m4", "generic"])
def test_with_a_cpu_a_board_gets_the_code_that_compile_writes(cpu, tmp_path):
    compiled = tvmicro("compile", DIGITS, "--cpu", cpu, "-o", tmp_path, "--json")
    checked = tvmicro("check", DIGITS, "--board", "qemu_m4", "--cpu", cpu, "--json")
    assert checked["passed"]
    assert [layer["kernel"] for layer in checked["layers"]] == [layer["kernel"] for layer in compiled["layers"]]


def test_an_emulated_profile_is_in_instructions():
    text = tvmicro("profile", DIGITS, "--board", "qemu_m4")
    assert "Emulated instructions" in text
    assert "conv_dsp" in text
    assert "Steps" in text and "\nLayer " in text.partition("Steps")[2]
    assert " ms" not in text


def test_timings_hold_measured_and_modelled_times_and_none_of_the_models_names(tmp_path):
    path = tmp_path / "timings.json"
    shown = tvmicro("profile", DIGITS, "--board", "qemu_m4", "--chip", "stm32l4r5", "--timings", path, "--json")
    file = json.loads(path.read_text())
    assert (file["version"], file["passed"], file["unit"], file["chip"]["mhz"]) == (1, True, "instructions", 120)
    assert "arm-none-eabi-gcc" in file["compiler"]
    assert (file["measured"], file["estimated_cycles"]) == (shown["total"], shown["estimated_cycles"])
    assert [(x["measured"], x["estimated_cycles"]) for x in file["layers"]] == [
        (x["time"], x["estimated_cycles"]) for x in shown["layers"]
    ]
    assert all(abs(sum(x["cycles_by_cause"].values()) - x["estimated_cycles"]) < 5 for x in file["layers"])
    assert not [layer["name"] for layer in shown["layers"] if layer["name"] in path.read_text()]
    manual = (ROOT / "docs" / "chips.md").read_text()
    assert not [key for key in [*file, *file["layers"][0]] if f"`{key}`" not in manual]


def test_timings_of_wrong_results_say_so(tmp_path, monkeypatch):
    (header := tmp_path / "bent.h").write_text("#define _GNU_SOURCE\n#include <stdint.h>\n#define int8_t uint8_t\n")
    board = {"extends": "host", "cflags": ["-include", str(header)]}
    (boards := tmp_path / "boards.yaml").write_text(json.dumps({"boards": {"bent": board}}))
    monkeypatch.setenv("TVMICRO_BOARDS", str(boards))
    assert "differs" in tvmicro("profile", DIGITS, "--board", "bent", "--timings", tmp_path / "t.json", status=1)
    assert not json.loads((tmp_path / "t.json").read_text())["passed"]


def test_a_report_never_replaces_the_model(tmp_path):
    model = shutil.copy(DIGITS, tmp_path / "m.tflite")
    assert "also an input" in tvmicro("inspect", model, "--html", model, status=2)
    assert model.read_bytes() == DIGITS.read_bytes()


def test_a_report_that_cannot_be_written_leaves_one_json_object():
    assert list(tvmicro("inspect", DIGITS, "--html", DIGITS / "report.html", "--json", status=2)) == ["error"]


def test_a_terminal_that_has_only_ascii(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")  # which only a new interpreter reads
    command = [sys.executable, "-m", "tvmicro"]
    assert b"1x6x6x16" in subprocess.check_output([*command, "inspect", DIGITS])
    assert b"\\xe7a" in subprocess.check_output([*command, "compile", DIGITS, "-o", tmp_path / "ça"])


def test_a_narrow_terminal_keeps_each_layer_on_one_line(monkeypatch):
    for name, value in {"COLUMNS": "66", "TTY_COMPATIBLE": "1", "TERM": "xterm"}.items():
        monkeypatch.setenv(name, value)
    lines = tvmicro("inspect", DIGITS, "--cpu", "cortex-m4").splitlines()
    rule = next(index for index, line in enumerate(lines) if "───" in line)
    assert lines.index("", rule) == rule + 5
    assert "55,296" in lines[rule + 2]
