"""Tables, images, sounds and folders."""

import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import soundfile
from PIL import Image

from tests.cli.test_commands import SEVEN, tvmicro
from tests.conftest import DIGITS
from tvmicro.deploy.data import Reading, open_data
from tvmicro.errors import UsageError
from tvmicro.graph import Builder


def model(shape, dtype="float32", **quantisation):
    """With three scores."""
    net = Builder()
    x = net.input(shape, dtype, name="x", **quantisation)
    scores = net.input((1, 3))
    return replace(net.build(net.relu(scores)), inputs=(x,))


def read(path, graph, **reading):
    """The stored samples, and their classes."""
    data = open_data([path], graph, Reading(**reading))
    return np.array([data.sample(example)[0] for example in data]), data.labels and data.labels.numbered(3)[1]


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


ROWS = [[0.5, -1.25, 30, 4], [5, 6.5, 7, 8], [9, 10, 1100, 0.125]]
CLEAN = "0.5,-1.25,30,4,2\n5,6.5,7,8,0\n9,10,1100,0.125,1\n"
TABLES = {
    "clean": CLEAN,
    "header": "a,b,c,d, Label\n" + CLEAN,
    "header of another name": "a,b,c,d,digit\n" + CLEAN,
    "titles": "Export 2024, final\n\nsep=,\na,b,c,d,label\ng,g,g,g,-\n" + CLEAN,
    "savetxt": "# a b c d label\n" + CLEAN.replace(",", " "),
    "commented header": "# a,b,c,d,label\n" + CLEAN + "# the end, 3 rows\n",
    "pandas": ",0,1,2,3,label\n" + "".join(f"{n},{line}\n" for n, line in enumerate(CLEAN.split())),
    "pandas without names": "0,1,2,3,4\n" + CLEAN,
    "joined": "a,b,c,d,label\n" + CLEAN.replace("2\n", "2\na,b,c,d,label\n"),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "blank rows": "\n" + CLEAN.replace("\n", "\n,,,,\n \n"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces and a last comma": CLEAN.replace(",", " , ").replace("\n", ",\n"),
    "quoted": "".join(",".join(f'"{cell}"' for cell in line.split(",")) + "\n" for line in CLEAN.split()),
    "typeset": CLEAN.replace("-", "\N{MINUS SIGN}").replace(",2\n", ",2.0\n").replace("1100", "1.1E3"),
    "label first": "2,0.5,-1.25,30,4\n0,5,6.5,7,8\n1,9,10,1100,0.125\n",
    "words": "0.5,-1.25,walk,30,4\n5,6.5,idle,7,8\n9,10,run,1100,0.125\n",
}


@pytest.mark.parametrize("text", TABLES.values(), ids=TABLES)
def test_tables_as_people_save_them(text, tmp_path):
    values, labels = read(write(tmp_path / "t.CSV", text), model((1, 4)))
    assert (values[:, 0].tolist(), labels) == (ROWS, [2, 0, 1])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no numbers"),
        (CLEAN.replace("6.5", "six"), "line 2, column 2: 'six'"),
        (CLEAN.replace("0.5", "O.5"), "line 1, column 1: 'O.5'"),
        (CLEAN.replace("\n5,", "\n#N/A,"), "line 2, column 1: '#N/A'"),
        (CLEAN.replace("6.5", ""), "line 2, column 2: ''"),
        (CLEAN.replace("6.5", "NaN"), "line 2, column 2: 'NaN'"),
        (CLEAN.replace("30,", ""), "line 1 has 4 cells"),
        (CLEAN.replace("1100", '"1,100"'), "'1,100' could be read in two ways"),
        (CLEAN.replace(",", ";").replace("6.5", "6,5"), "both points and commas"),
        ("1,0,0,0,2\n2,0,0,0,1\n", "--label-column"),
        ("a,b,c,d,label\n" + CLEAN.replace(",2\n", ",3\n"), "the label '3' of sample 1"),
        ("a,b,c,d,label\n" + CLEAN.replace(",2\n", ",-1\n"), "the label '-1' of sample 1"),
        ("t,a,b,c,d,label\n0,1,2,3,4,0\n", "--ignore-column"),
    ],
)
def test_a_table_in_doubt_is_named_with_the_place(text, message, tmp_path):
    with pytest.raises(UsageError, match=rf"t\.csv.*{message}"):
        read(write(tmp_path / "t.csv", text), model((1, 4)))


def test_options_settle_columns(tmp_path):
    path = write(tmp_path / "t.csv", "Time,kind,a,b,c,d\n10:00,1,0,0,0,2\n10:01,2,0,0,0,1\n")
    values, labels = read(path, model((1, 4)), label_column="Kind", ignore_column=["time"])
    assert (values[:, 0, 3].tolist(), labels) == ([2, 1], [1, 2])
    assert read(path, model((1, 4)), label_column="last", ignore_column=["1"])[1] == [2, 1]


def test_labels_that_sort_by_their_capitals_are_said_to(tmp_path, caplog):
    assert read(write(tmp_path / "t.csv", "1,2,WALK\n3,4,idle\n5,6,walk\n7,8,run"), model((1, 2)))[1] == [0, 1, 0, 2]
    assert "in the order WALK, idle, run" in caplog.text


def test_files_whose_columns_change_places(tmp_path):
    write(tmp_path / "a.csv", "x,y\n1,2")
    write(tmp_path / "b.csv", "y,x\n2,1")
    with pytest.raises(UsageError, match=r"b\.csv: its columns stand in another order"):
        read(tmp_path, model((1, 2)))


def test_whole_numbers_in_a_table_are_real_values(tmp_path, caplog):
    values, _ = read(write(tmp_path / "t.csv", "1,2\n3,400\n"), model((1, 2, 2, 1), "int8", scale=0.5, zero_point=10))
    assert values.ravel().tolist() == [12, 14, 16, 127]


def test_one_sample_in_a_file(tmp_path):
    path, rows = write(tmp_path / "t.csv", "x,y,z\n1,2,3\n4,5,6\n"), [[1, 2, 3], [4, 5, 6]]
    assert read(path, model((1, 2, 3)))[0].tolist() == [[rows]]
    assert read(path, model((1, 6)))[0].tolist() == [[[1, 2, 3, 4, 5, 6]]]
    assert read(write(tmp_path / "p.csv", "0,1,2\n1,2,3\n4,5,6\n"), model((1, 2, 3)))[0].tolist() == [[rows]]
    with pytest.raises(UsageError, match="--channel-axis first"):
        read(path, model((1, 3, 2)))
    assert read(path, model((1, 3, 2)), channel_axis="first")[0].tolist() == [[np.transpose(rows).tolist()]]


PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)
GRAY = PIXELS[..., 0]


def picture(path, pixels, mode=None, **settings):
    Image.fromarray(pixels).convert(mode).save(path, **settings)
    return path


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA", "16 bits"])
@pytest.mark.parametrize("shape", [(1, 4, 6, 1), (1, 1, 4, 6), (1, 4, 6), (1, 24)])
def test_a_gray_image_however_it_is_saved(mode, shape, tmp_path):
    pixels, mode = (GRAY.astype(np.uint16) * 257, "I;16") if mode == "16 bits" else (GRAY, mode)
    values, _ = read(picture(tmp_path / "a.png", pixels, mode), model(shape), pixel_range=(-1, 1))
    np.testing.assert_allclose(values.reshape(4, 6), GRAY / 127.5 - 1, atol=1e-6)


@pytest.mark.parametrize(("scale", "zero_point"), [(1 / 255, -128), (1, -128), (2 / 255, -1), (1 / 128, 0)])
def test_an_int8_input_shows_its_pixel_range(scale, zero_point, tmp_path):
    values, _ = read(picture(tmp_path / "a.png", GRAY), model((1, 4, 6, 1), "int8", scale=scale, zero_point=zero_point))
    np.testing.assert_allclose(values.reshape(4, 6), GRAY - 128.0, atol=zero_point != -128)


def test_colours(tmp_path):
    path, plain = picture(tmp_path / "a.png", PIXELS), {"pixel_range": (0, 255)}
    assert np.array_equal(read(path, model((1, 4, 6, 3)), channels="bgr", **plain)[0][0, 0], PIXELS[..., ::-1])
    values, _ = read(path, model((1, 3, 4, 6)), channels="rgb", pixel_range=(0, 1), mean=(0.1, 0.2, 0.3), std=(2,))
    np.testing.assert_allclose(values[0, 0], ((PIXELS / 255 - (0.1, 0.2, 0.3)) / 2).transpose(2, 0, 1), atol=1e-6)
    values, _ = read(path, model((1, 4, 6, 1)), channels="gray", **plain)
    np.testing.assert_allclose(values.reshape(4, 6), PIXELS @ (0.299, 0.587, 0.114), atol=0.51)
    np.save(tmp_path / "a.npy", PIXELS)
    np.testing.assert_allclose(read(tmp_path / "a.npy", model((1, 4, 6, 3)), pixel_range=(0, 1))[0][0, 0], PIXELS / 255)


@pytest.mark.parametrize(
    ("resize", "expected"), [("crop", [[255] * 4] * 4), ("pad", [0, 1, 1, 0]), ("stretch", [1, 1, 1, 1])]
)
def test_resizing(resize, expected, tmp_path):
    wide = np.pad(np.full((4, 4), 255, np.uint8), ((0, 0), (2, 2)), constant_values=9)
    values = read(picture(tmp_path / "a.png", wide), model((1, 4, 4, 1)), resize=resize, pixel_range=(0, 255))[0]
    rows = values.reshape(4, 4)
    assert (rows if resize == "crop" else rows[:, 1] > rows[:, 0]).tolist() == expected


def test_a_photo_is_turned_upright(tmp_path):
    (exif := Image.Exif())[0x0112] = 6  # a quarter turn clockwise
    upright = np.kron([[0, 200], [90, 255], [30, 160]], np.ones((8, 8))).astype(np.uint8)
    path = picture(tmp_path / "a.JPG", np.rot90(upright), exif=exif, quality=95)
    np.testing.assert_allclose(read(path, model((1, 24, 16)), pixel_range=(0, 255))[0][0, 0], upright, atol=2)


@pytest.mark.parametrize(
    ("pixels", "graph", "message"),
    [
        (GRAY, model((1, 4, 6, 1)), "--pixel-range"),
        (GRAY, model((1, 4, 6, 1), "int8", scale=0.02), "--pixel-range"),
        (GRAY, model((1, 6, 4, 1)), "6x4 pixels, and the model takes 4x6. Give --resize"),
        (GRAY, model((1, 7)), "holds no image"),
        (PIXELS, model((1, 4, 6, 3)), "--channels rgb"),
        (PIXELS, model((1, 4, 6, 1)), "--channels gray"),
        (PIXELS[:3, :3], model((1, 3, 3, 3)), "--channel-axis"),
        (np.dstack([PIXELS, GRAY]), model((1, 4, 6, 3)), "transparent"),
    ],
)
def test_nothing_about_an_image_is_guessed(pixels, graph, message, tmp_path):
    with pytest.raises(UsageError, match=rf"a\.png.*{message}"):
        read(picture(tmp_path / "a.png", pixels), graph)


def tone(path, rate=8000, seconds=0.1, gains=(0.5,), subtype="PCM_16"):
    wave = np.sin(2 * np.pi * 200 * np.arange(round(rate * seconds)) / rate)
    soundfile.write(path, wave[:, None] * gains, rate, subtype)
    return path


TONE = 0.5 * np.sin(2 * np.pi * np.arange(800) / 40)


@pytest.mark.parametrize(
    ("recorded", "reading"),
    [
        ({}, {}),
        ({"subtype": "PCM_U8"}, {}),
        ({"subtype": "PCM_24", "gains": (0.5, 0.5)}, {}),
        ({"subtype": "FLOAT", "gains": (0.2, 0.8)}, {"channels": "mono"}),
        ({"rate": 44100}, {"sample_rate": 8000}),
        ({"seconds": 0.3}, {"sample_rate": 8000, "trim": True}),
    ],
)
def test_a_sound_however_it_is_saved(recorded, reading, tmp_path):
    values, _ = read(tone(tmp_path / "a.wav", **recorded), model((1, 800, 1)), **reading)
    np.testing.assert_allclose(values.ravel()[10:-10], TONE[10:-10], atol=0.01)


def test_sounds_for_other_inputs(tmp_path):
    np.testing.assert_allclose(read(tone(tmp_path / "a.wav"), model((1, 800), "int16"))[0][0, 0], TONE * 32768, atol=1)
    values, _ = read(tone(tmp_path / "a.wav", gains=(0.5, -0.5)), model((1, 2, 1000)), sample_rate=8000, trim=True)
    np.testing.assert_allclose(values[0, 0], np.pad([TONE, -TONE], ((0, 0), (0, 200))), atol=1e-4)


@pytest.mark.parametrize(
    ("recorded", "graph", "message"),
    [
        ({"rate": 16000}, model((1, 800)), "1,600 samples at 16,000 Hz.*--sample-rate"),
        ({"gains": (0.1, 0.2)}, model((1, 800)), "--channels mono"),
        ({}, model((1, 800), "int8", scale=200), "--full-scale"),
        ({}, model((1, 49, 10, 1)), "features"),
    ],
)
def test_nothing_about_a_sound_is_guessed(recorded, graph, message, tmp_path):
    with pytest.raises(UsageError, match=rf"a\.wav.*{message}"):
        read(tone(tmp_path / "a.wav", **recorded), graph)


def test_sounds_of_one_length_and_two_rates(tmp_path):
    tone(tmp_path / "a.wav")
    tone(tmp_path / "b.wav", 16000, 0.05)
    with pytest.raises(UsageError, match=r"b\.wav: it has 16,000 samples a second, and .*a\.wav has 8,000"):
        read(tmp_path, model((1, 800)))


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.wav"])
def test_damaged_media_are_read_or_named(name, tmp_path):
    path = tone(tmp_path / name, seconds=0.003) if "wav" in name else picture(tmp_path / name, GRAY)
    whole, refusals = path.read_bytes(), 0
    for at in range(0, len(whole), 3):
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :]):
            path.write_bytes(content)
            try:
                read(path, model((1, 24)), pixel_range=(0, 1))
            except UsageError as error:
                refusals += str(error).startswith(str(path))
    assert refusals > len(whole) / 4


@pytest.fixture
def folder(tmp_path):
    for index, name in enumerate(["idle/a.csv", "idle/more/b.csv", "Run/c.csv", "walk/d.csv"]):
        write(tmp_path / "set" / name, f"{index},9")
    for name in [".DS_Store", "idle/._a.csv", "walk/Thumbs.db", ".ipynb_checkpoints/x.csv", "README.md"]:
        write(tmp_path / "set" / name, "clutter")
    return tmp_path / "set"


def test_classes_are_numbered_as_their_folders_sort(folder, caplog):
    values, labels = read(folder, model((1, 2)))
    assert (values[:, 0, 0].tolist(), labels) == ([2, 0, 1, 3], [0, 1, 1, 2])
    assert not caplog.text


@pytest.mark.parametrize(
    "text",
    ["walk\nidle\nRun", "\ufeffWALK \r\n\r\n idle\r\nrun\r\n", "0 walk\n1 idle\n2 run\n", "0,walk\n1,idle\n2,run"],
)
def test_or_as_a_file_lists_them(text, folder):
    assert read(folder, model((1, 2)), labels=write(folder / "labels.txt", text))[1] == [2, 1, 1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [("walk\nidle\njump", "'Run' of sample 1"), ("walk\nidle", "lists 2 classes"), ("walk\nidle\nWalk", "twice")],
)
def test_a_list_that_does_not_suit(text, message, folder):
    with pytest.raises(UsageError, match=message):
        read(folder, model((1, 2)), labels=write(folder / "labels.txt", text))


def test_what_is_odd_about_a_folder_is_said(folder, caplog):
    (folder / "Run" / "c.csv").rename(folder / "walk" / "c.bmp")
    assert read(folder, model((1, 2)))[1] == [1, 1, 2] and "c.bmp" in caplog.text
    (folder / "Run").rmdir()
    assert read(folder, model((1, 2)))[1] == [0, 0, 1] and "may be numbered wrongly" in caplog.text
    write(folder / "x" / "1.csv", "1,2")
    write(folder / "y" / "1.csv", "1,2,3")
    with pytest.raises(UsageError, match=r"y.1\.csv: it has 1 rows of 3"):
        read(folder, model((1, 2)))
    (folder / "y" / "1.csv").unlink()
    with pytest.raises(UsageError, match="has 4 classes"):
        read(folder, model((1, 2)))


@pytest.mark.parametrize("labels", [[2, 0], [[2.0], [0.0]], np.eye(3)[[2, 0]], ["02", "0"]])
def test_labels_in_an_archive(labels, tmp_path):
    np.savez(tmp_path / "a.npz", features=np.ones((2, 4)), labels=labels)
    assert read(tmp_path / "a.npz", model((1, 4)))[1] == [2, 0]


@pytest.mark.parametrize("name", ["a.npz", "a.npy", "a.csv"])
def test_a_large_set_is_streamed(name, tmp_path):
    values = np.ones((1000, 500)) * np.arange(1000)[:, None]
    savers = {"a.npz": np.savez_compressed, "a.npy": np.save, "a.csv": lambda *a: np.savetxt(*a, "%d", ",")}
    savers[name](tmp_path / name, values if name != "a.csv" else values[:400])
    tracemalloc.start()
    data = open_data([tmp_path / name], model((1, 500)))
    found = [example.inputs[0][0, 0] for example in data.read(range(1, 400, 7))]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found == list(range(1, 400, 7)) and peak < 1_500_000


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    path = tone(tmp_path / "a.wav")
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(UsageError, match=r'soundfile.*pip install ".\[data\]"'):
        read(path, model((1, 800)))


def test_run_and_check_take_a_folder(tmp_path):
    (tmp_path / "7").mkdir()
    pixels = (np.load(SEVEN).reshape(8, 8) + 128.0).astype(np.uint8)
    np.savetxt(tmp_path / "7" / "a.csv", pixels / 255, delimiter=";")
    picture(tmp_path / "7" / "b.png", pixels)
    result = tvmicro("run", DIGITS, "--board", "host", "--input", tmp_path, "--json")
    assert result["output0"] == [[[-128] * 7 + [127, -128, -128]]] * 2 and result["files"][1].endswith("b.png")
    text = tvmicro("check", DIGITS, "--board", "host", "--data", tmp_path)
    assert "outputs of 2 runs" in text and "tvmicro evaluate" in text and text.count("Quantised") == 1
