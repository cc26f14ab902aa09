import os
from pathlib import Path

import pytest

from tvmicro.files import write_file, write_files
from tvmicro.sizes import parse_size
from tvmicro.tuning.records import RecordFile, Verdict


def test_a_link_is_followed(tmp_path):
    (tmp_path / "link").symlink_to("target")
    write_file(tmp_path / "link", "text")
    assert (tmp_path / "target").read_text() == "text"


def test_a_failed_write_leaves_no_file_and_no_folder(tmp_path):
    with pytest.raises(UnicodeEncodeError):
        write_files(tmp_path / "new" / "project", {"src/good": "text", "bad": "\ud800"})
    assert not list(tmp_path.iterdir())


def test_a_pipe_is_written_to_and_stays(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write_file(pipe, "text")
        assert reader.read() == b"text"
    assert pipe.is_fifo()


@pytest.mark.parametrize("text", [1536, "1536", "1536 B", "1.5K", " 1.5 kb", "1.5 KiB", "0x600"])
def test_sizes(text):
    assert parse_size(text) == 1536


@pytest.mark.parametrize("text", ["", "K", "-1", "1,5K", "inf", "1KK", True, "9" * 400])
def test_what_is_no_size(text):
    with pytest.raises(ValueError, match="not a size"):
        parse_size(text)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="this system has no /dev/full")
def test_a_full_device_is_named(tmp_path):
    with pytest.raises(OSError, match="No space left on device: '/dev/full'"):
        write_file(Path("/dev/full"), "text")
    records = RecordFile(tmp_path / "records.jsonl", must_exist=False)
    records.path.symlink_to("/dev/full")
    with pytest.raises(OSError, match=r"No space left on device: .*records\.jsonl"):
        records.append(Verdict(board="host", cpu="native", compiler="cc", plan="0"))
