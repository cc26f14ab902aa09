"""Finds the samples in what the user names."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from tvmicro.codegen.streaming import Streamed
from tvmicro.deploy.data.arrays import StoredArray, input_names, raw_array, stored_arrays
from tvmicro.deploy.data.classes import Labels
from tvmicro.deploy.data.dataset import Dataset, Example
from tvmicro.deploy.data.images import Images
from tvmicro.deploy.data.reading import Reading, about
from tvmicro.deploy.data.sounds import Sounds
from tvmicro.deploy.data.tables import Table
from tvmicro.deploy.samples import count_runs, has_run_axis, same_count
from tvmicro.errors import UsageError
from tvmicro.graph import Array, Graph, Tensor

log = logging.getLogger(__name__)

_TABLES, _IMAGES, _RAW = (".csv", ".tsv"), (".png", ".jpg", ".jpeg"), (".bin", ".raw")
_SUFFIXES = (".npy", ".npz", ".wav", *_TABLES, *_IMAGES, *_RAW)
_CLUTTER = re.compile(r"\..*|__MACOSX|Thumbs\.db|desktop\.ini", re.IGNORECASE)


def _output_names(arrays: Mapping[str, StoredArray], model: Graph, runs: int) -> dict[int, str]:
    """output0, output1... or the model's own names."""
    indices = {tensor.name: index for index, tensor in enumerate(model.outputs) if tensor not in model.inputs}
    indices |= {f"output{index}": index for index in range(len(model.outputs))}
    names = {}
    for name, array in arrays.items():
        if (index := indices.get(name)) is None and not re.fullmatch(r"output\d+", name):
            continue
        if index is None or array.size != runs * model.outputs[index].size:
            raise UsageError(
                f"{name} has the shape {array.shape}, which is not that of {runs} runs of "
                f"the outputs {[t.shape for t in model.outputs]}. Check that the vectors are this model's."
            )
        if array.dtype.kind not in "biuf":
            raise UsageError(f"{name} holds {array.dtype}. Give the {model.outputs[index].dtype} values there.")
        names[index] = name
    return names


def _label_texts(values: Array, runs: int) -> list[str]:
    """Of numbers, of names, or of rows that have a 1 at their class."""
    if values.size != runs and values.shape[:1] == (runs,) and values.dtype.kind in "biuf":
        rows = values.reshape(runs, -1)
        if np.isin(rows, (0, 1)).all() and (rows.sum(axis=1) == 1).all():
            values = rows.argmax(axis=1)
    if values.size != runs:
        raise UsageError(f"its labels have the shape {values.shape}, for {runs:,} samples. Give one for each.")
    return list((values.astype(int) if values.dtype == bool else values).astype(str).ravel().tolist())


def _clean_listing(folder: Path) -> list[Path]:
    return sorted((path for path in folder.iterdir() if not _CLUTTER.fullmatch(path.name)), key=lambda path: path.name)


def _files_below(folder: Path) -> Iterator[Path]:
    """Links may lead back up, or to one folder twice."""
    above = folder.parent.resolve()
    pending, seen = [folder], {above, *above.parents}
    while pending:
        if not (path := pending.pop()).is_dir():
            yield path
        elif path.resolve() not in seen:
            seen.add(path.resolve())
            pending += reversed(_clean_listing(path))


class _Opener:
    def __init__(self, model: Graph, reading: Reading) -> None:
        self._model, self._reading = model, reading
        self._first_tables: dict[Tensor, Table] = {}
        self._images = {tensor: Images(tensor, reading) for tensor in model.inputs}
        self._sounds = {tensor: Sounds(tensor, reading) for tensor in model.inputs}

    def _part(self, tensor: Tensor) -> Graph:
        return self._model if len(self._model.inputs) == 1 else Graph(self._model.name, (tensor,), (), ())

    def _arrays(self, path: Path, model: Graph, arrays: Mapping[str, StoredArray]) -> Dataset:
        inputs = [arrays[name] for name in input_names(arrays, model, path)]
        runs = same_count([count_runs(array.shape, t) for array, t in zip(inputs, model.inputs, strict=True)])
        outputs = {index: arrays[name] for index, name in _output_names(arrays, model, runs).items()}
        is_stacked = has_run_axis(model, [array.shape for array in inputs])

        def read(indices: Sequence[int]) -> Iterator[Example]:
            streams = [array.parts(runs, indices) for array in (*inputs, *outputs.values())]
            for index, *parts in zip(indices, *streams, strict=True):
                given = [
                    self._images[t].from_array(x.reshape(t.shape)) for t, x in zip(model.inputs, parts, strict=False)
                ]
                expected = dict(zip(outputs, parts[len(inputs) :], strict=True))
                yield Example(f"{path}[{index}]" if is_stacked else str(path), given, expected)

        labels = (
            Labels(path, _label_texts(arrays["labels"].whole(), runs), self._reading) if "labels" in arrays else None
        )
        return Dataset(path, model, runs, read, labels, is_stacked=is_stacked)

    def _table(self, path: Path, tensor: Tensor) -> Table:
        table = Table(path, self._reading)
        first = self._first_tables.setdefault(tensor, table) if table.names else table
        if table.names != first.names and sorted(table.names) == sorted(first.names):
            raise UsageError(f"its columns stand in another order than those of {first.path}. Give all the model's.")
        return table

    def _rows(self, table: Table, tensor: Tensor) -> Dataset:
        path, scores = table.path, max([2, *(output.size for output in self._model.outputs)])
        count, texts = table.survey(tensor, scores)

        def read(indices: Sequence[int]) -> Iterator[Example]:
            wanted = set(indices)
            with about(path):
                for row in (row for index, row in enumerate(table.rows()) if index in wanted):
                    yield Example(f"{path}, line {row.line}", [table.values(row).reshape(tensor.shape)], {})

        labels = None if texts is None else Labels(path, texts, self._reading)
        return Dataset(path, self._part(tensor), count, read, labels, is_stacked=count > 1)

    def _one(self, path: Path, tensor: Tensor, values: Array) -> Dataset:
        example = Example(str(path), [values], {})
        return Dataset(path, self._part(tensor), 1, lambda indices: (example for _ in indices), is_stacked=False)

    def _recording(self, path: Path, model: Streamed) -> Dataset:
        frames, seconds = self._sounds[model.inputs[0]].frames(path, model)

        def read(indices: Sequence[int]) -> Iterator[Example]:
            return (Example(f"{path} at {seconds[index]:.3f} s", [frames[index]], {}) for index in indices)

        return Dataset(path, self._part(model.inputs[0]), len(frames), read, seconds=seconds)

    def file(self, path: Path, tensor: Tensor | None, is_one_sample: bool = False) -> Dataset:
        """For one input, or else for all."""
        suffix = path.suffix.lower()
        with about(path):
            if tensor is None:
                return self._arrays(path, self._model, stored_arrays(path))
            if suffix in _IMAGES:
                return self._one(path, tensor, self._images[tensor].read(path))
            if suffix == ".wav" and isinstance(self._model, Streamed) and tensor is self._model.inputs[0]:
                return self._recording(path, self._model)
            if suffix == ".wav":
                return self._one(path, tensor, self._sounds[tensor].read(path))
            if suffix in _TABLES:
                table = self._table(path, tensor)
                if not is_one_sample and table.has_a_sample_in_each_row(tensor):
                    return self._rows(table, tensor)
                return self._one(path, tensor, table.sample(tensor))
            arrays = {"arr_0": raw_array(path, tensor)} if suffix in _RAW else stored_arrays(path)
            return self._arrays(path, self._part(tensor), arrays)

    def files(self, paths: Sequence[Path], is_one_sample: bool = False) -> Dataset:
        """One .npz file with all inputs, or a file for each."""
        model = self._model
        if len(paths) == 1 and paths[0].suffix.lower() == ".npz":
            return self.file(paths[0], None)
        if len(paths) != len(model.inputs):
            raise UsageError(
                f"the model has {len(model.inputs)} inputs, and got {len(paths)} files. "
                "Give a file for each, in order, or one .npz file with all."
            )
        parts = [self.file(path, tensor, is_one_sample) for path, tensor in zip(paths, model.inputs, strict=True)]

        def read(indices: Sequence[int]) -> Iterator[Example]:
            for examples in zip(*(part.read(indices) for part in parts), strict=True):
                yield examples[0]._replace(inputs=[example.inputs[0] for example in examples])

        size, is_stacked = same_count(list(map(len, parts))), any(part.is_stacked for part in parts)
        return replace(parts[0], model=model, size=size, read=read, is_stacked=is_stacked)

    def _example(self, path: Path) -> Example:
        with about(path):
            if not path.is_file():
                raise UsageError("this is a broken link, a pipe or a device. Remove it from the folder.")
            if len(data := self.files([path], is_one_sample=True)) > 1:
                raise UsageError(f"it holds {len(data):,} samples. In a folder, give each a file of its own.")
            (example,) = data
        return example._replace(name=str(path))

    def folder(self, folder: Path) -> Dataset:
        if isinstance(self._model, Streamed):
            raise UsageError(f"{folder} is a folder, and a stream follows one recording. Give one file.")
        listing = _clean_listing(folder)
        classes = [path for path in listing if path.is_dir()]
        found = [(path, kind.name) for kind in classes for path in _files_below(kind)]
        loose = [path for path in listing if path not in classes and path.suffix.lower() in _SUFFIXES]
        samples = [pair for pair in found if pair[0].suffix.lower() in _SUFFIXES] or [(path, "") for path in loose]
        if not samples:
            raise UsageError(
                f"{folder} holds no samples. Give a folder for each class, of {', '.join(_SUFFIXES)} files."
            )
        paths = [path for path, _ in samples]
        if skipped := sorted({*loose, *(path for path, _ in found)} - {*paths}):
            log.warning("Skipped %d files that are no samples of a class, such as %s.", len(skipped), skipped[0])
        names = [kind.name for kind in classes]
        labels = Labels(folder, [name for _, name in samples], self._reading, names) if samples[0][1] else None

        def read(indices: Sequence[int]) -> Iterator[Example]:
            return (self._example(paths[index]) for index in indices)

        return Dataset(folder, self._model, len(paths), read, labels, is_sequence=False)


def open_data(paths: Sequence[Path], model: Graph, reading: Reading | None = None) -> Dataset:
    """The first sample is tried at once, so that a missing option shows before anything is built."""
    opener = _Opener(model, reading or Reading())
    data = opener.folder(paths[0]) if len(paths) == 1 and paths[0].is_dir() else opener.files(paths)
    (first,) = data.read([0])
    replace(data).sample(first)  # a copy, so that the note on quantising does not count it twice
    return data
