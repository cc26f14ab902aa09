from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
DIGITS = ROOT / "examples" / "digits" / "digits.tflite"
SHARED_MODELS = ROOT.parent / "shared" / "models"


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="also run the longer sweeps")
    parser.addoption("--seed", type=int, default=0, help="draw other random cases in the sweeps")
    parser.addoption("--refresh", action="store_true", help="rewrite the files in tests/golden")


def pytest_configure(config):
    config.addinivalue_line("markers", "long: runs only with --long")
    if config.getoption("--long") and not config.option.board:
        config.option.board = [
            "host",
            "linux_aarch64",
            *(f"qemu_m{core}" for core in (0, 3, 4, 7, 33, 55)),
            "qemu_rv32",
        ]


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--long"):
        config.hook.pytest_deselected(items=[item for item in items if "long" in item.keywords])
        items[:] = [item for item in items if "long" not in item.keywords]


@pytest.fixture(scope="session")
def models():
    """The folder of real models with reference outputs."""
    if not SHARED_MODELS.is_dir():
        pytest.skip("the real models are not in ../shared/models")
    return SHARED_MODELS
