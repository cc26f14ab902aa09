import shutil
import subprocess
import sys

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from scipy.stats import binomtest
from sklearn.metrics import confusion_matrix

import tvmicro
from tests.accuracy.digits import FLOAT, IMAGES, LABELS, SAMPLES, as_onnx, command, folders, wheel_answers
from tests.conftest import DIGITS, ROOT
from tests.test_report import HOSTILE
from tvmicro.deploy.accuracy import rank_layers
from tvmicro.errors import UsageError
from tvmicro.graph import Builder, Graph, State, constant, ops
from tvmicro.report.evaluation import evaluation_report


def evaluate(graph, data, **options):
    with tvmicro.connect(tvmicro.build(graph, "host")) as session:
        return session.evaluate(data, **options)


def saved(tmp_path, **arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    return tmp_path / "data.npz"


def test_a_board_gives_the_wheels_answers(tmp_path, capsys):
    data, answers = folders(tmp_path, "png"), wheel_answers(DIGITS)
    result = command(capsys, "evaluate", DIGITS, "--data", data, "--board", "qemu_m4", "--json")
    correct = int(np.sum(answers == LABELS))
    assert (result["samples"], result["correct"], result["accuracy"]) == (450, correct, correct / 450)
    assert result["confusion"] == confusion_matrix(LABELS, answers).tolist()
    assert result["interval"] == pytest.approx(binomtest(correct, 450).proportion_ci(method="wilson"))
    wrong = {str(data / str(LABELS[n]) / f"{n}.png"): str(answers[n]) for n in np.flatnonzero(answers != LABELS)}
    assert 0 < len(wrong) <= 12 and {x["name"]: x["found"] for x in result["mistakes"]} == wrong
    severities = [x["severity"] for x in result["mistakes"]]
    assert severities == sorted(severities, reverse=True)


def test_the_least_accuracy_sets_the_status(capsys, tmp_path):
    assert "97.78%, 440 of 450" in command(capsys, "evaluate", DIGITS, "--data", SAMPLES, "--min-accuracy", "97.7%")
    text = command(capsys, "evaluate", DIGITS, "--data", SAMPLES, "--min-accuracy", "0.999", status=1)
    assert "below 99.9%" in text and "samples.csv, line" in text
    with pytest.raises(UsageError, match="no labels and no outputs"):
        command(capsys, "evaluate", DIGITS, "--data", saved(tmp_path, input0=IMAGES))


def test_stored_integers_reach_the_float_model_as_real_values(tmp_path, capsys):
    data = saved(tmp_path, input0=np.int8(np.round(IMAGES * 255) - 128), labels=LABELS)
    result = command(capsys, "evaluate", DIGITS, "--data", data, "--against", as_onnx(tmp_path / "f.onnx"), "--json")
    assert result["agreement"] > 0.99 and result["against_accuracy"] == 440 / 450
    assert {x["operator"] for x in result["layers"]} == {"CONV_2D", "FULLY_CONNECTED", "SOFTMAX"}
    assert all(0 < x["effect"] < 0.02 for x in result["layers"])


@pytest.mark.parametrize("coarse", range(3))
@pytest.mark.parametrize("scale", [0.5, 500])
def test_a_coarse_layer_ranks_first_and_no_later_one_is_blamed(coarse, scale):
    def network(**quantisation):
        net, rng = Builder(), np.random.default_rng(0)
        x = net.input((1, 16), **quantisation)
        for index in range(3):
            own = {"scale": scale if index == coarse else 0.03} if quantisation else {}
            x = net.dense(x, np.linalg.qr(rng.normal(size=(16, 16)))[0], **own)
        return net.build(x)

    samples = np.random.default_rng(1).normal(size=(16, 1, 1, 16))
    worst, *others = rank_layers(network(dtype="int8", scale=0.03), network(), samples)
    # Rounding adds a step / √12, and these layers keep lengths.
    assert worst.label == str(coarse) and worst.effect == pytest.approx(min(scale / 12**0.5, 1), rel=0.15)
    assert others and all(other.effect < 0.02 for other in others)


def doubler(last=None):
    net = Builder()
    y = net.dense(net.input((1, 1)), [[2]])
    return net.build(net.apply(ops.Unary(last), y) if last else y)


def test_a_model_that_is_no_classifier(tmp_path):
    (tmp_path / "t.csv").write_text("x,target\n1,2\n2,4.5\n3,5\n")
    for data in (tmp_path / "t.csv", saved(tmp_path, input0=[1.0, 2, 3], output0=[2, 4.5, 5])):
        result = evaluate(doubler(), data)
        error = result.errors[0]
        assert (error.mean, error.largest, error.rms) == pytest.approx((0.5, 1, (1.25 / 3) ** 0.5))
        assert result.accuracy is None and [x.severity for x in result.mistakes] == [1, 0.5]


def test_a_model_with_one_score(tmp_path):
    data = saved(tmp_path, input0=[-1, 0.1, 0.2, 1], labels=[0, 0, 1, 1])
    assert evaluate(doubler("sigmoid"), data).confusion.tolist() == [[1, 1], [0, 2]]
    assert evaluate(doubler(), data, threshold=0.3).accuracy == 1
    with pytest.raises(UsageError, match="--threshold"):
        evaluate(doubler(), data)


def test_a_model_that_gives_the_class_itself(tmp_path):
    net = Builder()
    graph = net.build(net.apply(ops.Reduce("argmax", (1,)), net.input((1, 3)), dtype="int32"))
    result = evaluate(graph, saved(tmp_path, input0=np.eye(3), labels=[0, 1, 1]))
    assert result.confusion.tolist() == [[1, 0, 0], [0, 1, 1], [0, 0, 0]]


def test_each_labelled_sample_starts_from_the_first_state(tmp_path):
    net = Builder()
    x, before = net.input((1, 2)), net.input((1, 2))
    total = net.add(x, before)
    nodes = net.build(scores := net.mul(total, constant("one", np.float32([1])))).nodes
    graph = Graph("sums", (x,), (scores,), nodes, (State(before, total, np.zeros((1, 2), np.float32)),))
    data = saved(tmp_path, input0=[[9.0, 0], [0, 1], [0, 1]], labels=[0, 1, 1])
    assert (evaluate(graph, data).correct, evaluate(graph, data, state="carry").correct) == (3, 1)


def test_models_that_are_not_alike(tmp_path):
    with pytest.raises(UsageError, match="two forms of one model"):
        evaluate(doubler(), saved(tmp_path, input0=[1.0]), against=tvmicro.load(FLOAT))


def test_the_plugin(tmp_path):
    (tmp_path / "test_model.py").write_text(f"""
import pytest, tvmicro

@pytest.fixture
def firmware(board):
    return tvmicro.build(tvmicro.load({str(DIGITS)!r}), board)

def test_own(evaluate):
    assert evaluate({str(SAMPLES)!r}, 0.9).samples == 450

def test_option(evaluate):
    evaluate({str(SAMPLES)!r})
""")
    arguments = [sys.executable, "-m", "pytest", "-p", "tvmicro.pytest_plugin", tmp_path, "--min-accuracy", "99.9%"]
    text = subprocess.run([*arguments, "--rootdir", tmp_path], cwd=ROOT, capture_output=True, text=True).stdout
    assert "1 failed, 1 passed" in text and "below 99.9%" in text and "taken for" in text


def test_the_page_in_a_browser(tmp_path, capsys):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    (tmp_path / "labels.txt").write_text("\n".join([HOSTILE, *"123456789"]))
    arguments = ["--against", FLOAT, "--labels", tmp_path / "labels.txt", "--html", tmp_path / "digits.html", "--json"]
    result = command(capsys, "evaluate", DIGITS, "--data", SAMPLES, *arguments)
    net = Builder("waves")
    waves = net.build(net.relu(net.input((1, 500, 3))))
    data = saved(tmp_path, input0=np.sin(np.arange(3000.0)).reshape(2, 500, 3), output0=np.ones((2, 1500)))
    (tmp_path / "waves.html").write_text(evaluation_report(waves, evaluate(waves, data), None), "utf-8")
    with sync_playwright() as playwright:
        page, requests = playwright.chromium.launch(executable_path=chromium).new_page(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "digits.html").as_uri(), timeout=300_000)
        assert len(requests) == 1 and page.locator("script").count() == 0
        assert f"{result['correct']} of 450" in page.inner_text("dl")
        heading, *rows = (row.locator("th, td").all_inner_texts() for row in page.locator("#confusion tr").all())
        assert heading[1] == HOSTILE and [[int(x or 0) for x in row[1:11]] for row in rows] == result["confusion"]
        widths = [bar.bounding_box()["width"] for bar in page.locator("#layers .bar div").all()]
        assert len(widths) == len(result["layers"]) and widths == sorted(widths, reverse=True) and widths[0] > 100
        assert page.locator("#mistakes img").count() == len(result["mistakes"])
        drawn = page.locator("#mistakes img").first.evaluate("""image => {
            const context = new OffscreenCanvas(8, 8).getContext("2d");
            context.drawImage(image, 0, 0);
            return [...context.getImageData(0, 0, 8, 8).data];
        }""")
        worst = IMAGES[int(result["mistakes"][0]["name"].rpartition(" ")[2]) - 2]
        np.testing.assert_allclose(drawn[::4], worst.ravel() * 255, atol=1)
        page.goto((tmp_path / "waves.html").as_uri(), timeout=300_000)
        assert [line.bounding_box()["height"] > 100 for line in page.locator("polyline").all()] == [True] * 6
        assert page.locator("#errors tr").count() == 2
