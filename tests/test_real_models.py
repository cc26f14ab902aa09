"""Models from public projects, against the outputs that their own runtimes gave."""

import pytest

import tvmicro
from tests.conftest import SHARED_MODELS

NAMES = sorted(path.name for path in SHARED_MODELS.glob("*") if path.suffix in (".tflite", ".onnx")) or ["none"]
ON_M4 = [
    "mlperf_kws_int8.tflite",
    *(pytest.param(name, marks=pytest.mark.long) for name in ("wakeword_v2.tflite", "onnx_kws_qdq.onnx")),
]


def check(path, board, **options):
    with tvmicro.connect(tvmicro.build(tvmicro.load(path), board, **options)) as session:
        assert session.check(path.with_suffix(".npz")).difference is None


@pytest.mark.parametrize("name", ON_M4)
def test_on_cortex_m4(models, name):
    check(models / name, "qemu_m4")


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_in_least_ram_on_the_host(models, name):
    check(models / name, "host", optimize="ram")


def test_least_flash_where_no_price_finds_the_smallest_selection(models):
    model = tvmicro.load(models / "onnx_kws_qdq.onnx")
    assert tvmicro.compile(model, optimize="flash").flash < tvmicro.compile(model).flash


@pytest.mark.parametrize(
    "name",
    [
        "tflm_audio_preprocessor_int8",
        "keras_best_boxes_f32",
        *(pytest.param(name, marks=pytest.mark.long) for name in ("keras_mel_layer_f32", "ssd_postprocess")),
    ],
)
def test_front_ends_and_detections(models, name):
    check(models.parent / "wanted" / f"{name}.tflite", "qemu_m4")
