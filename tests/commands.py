"""Runs the command line in a process of its own, forked from one that has the slow imports behind it."""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from subprocess import CompletedProcess

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tvmicro.api", "tvmicro.boards.zephyr", "tvmicro.frontends.tflite", "rich.table"])


def _main(arguments, cwd, environment, streams):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["tvmicro", *arguments]
    from tvmicro.cli import main

    main()


def run_command(arguments, cwd=None):
    with tempfile.TemporaryDirectory() as folder:
        streams, words = [Path(folder, name) for name in ("stdout", "stderr")], list(map(str, arguments))
        process = _CONTEXT.Process(target=_main, args=(words, cwd or Path.cwd(), dict(os.environ), streams))
        process.start()
        process.join()
        return CompletedProcess(words, process.exitcode, *(path.read_text("utf-8") for path in streams))
