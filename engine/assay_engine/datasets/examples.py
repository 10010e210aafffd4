"""Labelled examples for a network: from arrays, a folder of images or a table of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from assay.schemas.limits import Limits
from assay.schemas.reading import ReadingOptions
from assay_engine.datasets.archives import Archive, unzipped
from assay_engine.datasets.arrays import array_headers, find_array, read_array
from assay_engine.datasets.blobs import Blob, in_memory, recognise, upload_blob
from assay_engine.datasets.categories import Categories, merge_spellings, value_key
from assay_engine.datasets.header import Request
from assay_engine.datasets.names import listing, name_key, quoted
from assay_engine.datasets.table import Table
from assay_engine.datasets.tables import load_table
from assay_engine.errors import InputError, check_limit
from assay_engine.job import InputFile

_LABEL_NAMES = ("label", "labels", "y", "class", "target")
_WHOLE_IN_FLOAT64 = 2**53
_TOO_LONG = "which no floating-point number holds exactly. Subtract an offset, or use a coarser unit."


@dataclass(frozen=True)
class Examples:
    x: NDArray[Any]
    """One example a row: uint8 pixels, finite float32, or float64 where float32 would change a value.
    Images from a folder are channels-first."""
    y: NDArray[np.int64]
    class_names: tuple[str, ...] | None = None
    """The name of each class index; None where the labels are the indices themselves."""
    feature_names: tuple[str, ...] | None = None
    """A table's columns."""
    notes: tuple[str, ...] = ()
    rows: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    """Each example's position in the user's file, from 0. Left out, they are the first."""

    def __post_init__(self) -> None:
        if not len(self.rows):
            object.__setattr__(self, "rows", np.arange(len(self.y)))

    @property
    def pixels(self) -> bool:
        """Whether inputs are scaled to [0, 1] and stay there under attack."""
        return bool(self.x.dtype == np.uint8)

    def floats(self, rows: slice | NDArray[Any] = slice(None)) -> NDArray[Any]:
        """In the units of eps: float64 if `x` is, else float32."""
        return as_floats(self.x[rows])

    def take(self, rows: NDArray[Any]) -> "Examples":
        return replace(self, x=self.x[rows], y=self.y[rows], rows=self.rows[rows])


def as_floats(x: NDArray[Any]) -> NDArray[Any]:
    """Stored examples in the units of eps: uint8 pixels are scaled to [0, 1]."""
    return np.divide(x, 255, dtype=np.float32) if x.dtype == np.uint8 else x


def read_examples(
    file: InputFile,
    options: ReadingOptions,
    limits: Limits,
    *,
    label: str | None = None,
    limit: int | None = None,
    classes: Sequence[str] | None = None,
) -> Examples:
    """The first `limit` examples. `label` names the labels' column or array.

    Whole-number labels are class indices. Others are numbered in sorted order, or by their place in
    `classes`: a test set takes its training set's `class_names`.
    """
    x, labels, features, notes = _read(upload_blob(file, limits), options, label, limit)
    check_limit(limits, "classes", len(labels.labels), "distinct labels")
    if (labels.codes < 0).any():
        row = int(labels.codes.argmin()) + 1
        raise InputError(f"In {file.name}, example {row:,} has no label in {quoted(labels.column)}.")
    indices, class_names = _class_indices(labels, classes, limits)
    if class_names and not classes:
        notes.append(f"Classes are numbered from 0 in this order: {listing(class_names)}.")
    y = indices[labels.codes[: len(x)]]
    if len(x) < len(labels.codes) and (seen := len(np.unique(y))) < len(indices):
        notes.append(f"The first {len(x):,} examples hold only {seen:,} of the {len(indices):,} classes.")
    return Examples(x, y, class_names, features, tuple(notes))


def read_features(archive: Archive, limit: int | None = None) -> tuple[NDArray[Any], int]:
    """The array `x` as uint8 or finite float32, and the number of rows that it has in all."""
    x, rows = _stored_features(archive, limit)
    with np.errstate(over="ignore"):
        return _finite(x if x.dtype == np.uint8 else x.astype(np.float32, copy=False), archive.name), rows


def _stored_features(archive: Archive, limit: int | None) -> tuple[NDArray[Any], int]:
    header = find_array(array_headers(archive), "x", archive.name)
    x = read_array(archive, header, limit)
    if x.dtype.kind in "US":
        raise InputError(f"Array 'x' in {archive.name} holds text, not numbers.")
    return x.reshape(len(x), -1) if x.ndim == 1 else x, header.shape[0]


def _finite(x: NDArray[Any], file: str) -> NDArray[Any]:
    if not np.isfinite([x.min(), x.max()]).all():
        row = int(np.isfinite(x.reshape(len(x), -1)).all(axis=1).argmin())
        raise InputError(f"x[{row}] in {file} holds NaN or infinity.")
    return x


def _exact_floats(x: NDArray[Any]) -> NDArray[Any]:
    """float32 if that changes no value, else float64."""
    with np.errstate(over="ignore"):
        narrow = x.astype(np.float32, copy=False)
    return narrow if narrow is x or (narrow == x).all() else x.astype(np.float64, copy=False)


def _beyond_float64(values: NDArray[Any]) -> NDArray[np.intp]:
    """The flat positions of the values whose neighbouring whole numbers float64 cannot tell apart."""
    return np.flatnonzero((values >= _WHOLE_IN_FLOAT64) | (values <= -_WHOLE_IN_FLOAT64))


# The first examples, every example's label (so that a limit renumbers no class), feature names and notes.
_Read = tuple[NDArray[Any], Categories, tuple[str, ...] | None, list[str]]


def _read(blob: Blob, options: ReadingOptions, label: str | None, limit: int | None) -> _Read:
    if recognise(blob) == "zip":
        with unzipped(blob) as archive:
            if archive.layout == "arrays":
                return _from_arrays(archive, label or "y", limit)
            if archive.layout == "images":
                return _from_images(archive, limit)
            if len(archive.members) == 1 and archive.members[0].lower().endswith(".npz"):
                with unzipped(in_memory(archive.files[archive.members[0]])) as inner:
                    if inner.layout == "arrays":
                        return _from_arrays(inner, label or "y", limit)
    return _from_table(blob, options, label, limit)


def _from_arrays(archive: Archive, label: str, limit: int | None) -> _Read:
    x, rows = _stored_features(archive, limit)
    if x.dtype.kind in "iu" and x.dtype.itemsize == 8:
        for place in _beyond_float64(x):
            if (whole := int(x.flat[place])) != float(whole):
                raise InputError(f"x[{place // x[0].size}] in {archive.name} holds {whole}, {_TOO_LONG}")
    x = x if x.dtype == np.uint8 else _exact_floats(_finite(x, archive.name))
    y = read_array(archive, find_array(array_headers(archive), label, archive.name))
    if len(y) != rows:
        raise InputError(f"{archive.name} has {rows:,} examples in 'x' but {len(y):,} labels in {label!r}.")
    if y.size > rows:
        if y.ndim != 2 or y.dtype.kind == "U" or not (np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all()):
            raise InputError(f"{label!r} in {archive.name} has shape {y.shape}: give one label an example.")
        y = y.argmax(axis=1)
    return x, _labels(label, y.ravel()), None, []


def _from_images(archive: Archive, limit: int | None) -> _Read:
    from assay_engine.datasets.images import image_classes, read_images

    classes = image_classes(archive)
    names, codes = np.unique(list(classes.values()), return_inverse=True)
    others = [member for member in archive.members if member not in classes]
    notes = [f"Files that are not images were skipped: {listing(others)}."] if others else []
    labels = Categories("folder", codes.astype(np.int32), tuple(names.tolist()))
    return read_images(archive, list(classes)[:limit]), labels, None, notes


def _from_table(blob: Blob, options: ReadingOptions, label: str | None, limit: int | None) -> _Read:
    table = load_table(blob, Request(options, expected=[label] if label else []))
    if label is None:
        candidates = [name for name in table.names if name_key(name) in _LABEL_NAMES]
        if len(candidates) != 1:
            raise InputError(f"Name the labels' column of {table.name} with --label: {listing(table.names)}.")
        label = candidates[0]
    labels = table.categories(label)
    features = tuple(name for name in table.names if name != labels.column)
    if not features:
        raise InputError(f"{table.name} has no column of features beside {quoted(labels.column)}.")
    first = table.take(np.arange(limit)) if limit and limit < table.rows else table
    return _matrix(first, features), _as_sorted_by_libraries(labels), features, list(table.notes)


def _matrix(table: Table, names: Sequence[str]) -> NDArray[Any]:
    columns = [_exact_floats(_column(table, name)) for name in names]
    return np.ascontiguousarray(np.stack(columns).T)


def _column(table: Table, name: str) -> NDArray[Any]:
    cells = table.columns[name]
    # `numbers` would give a float32 its shortest decimal, which is another value.
    values: NDArray[Any] = cells.to_numpy() if pa.types.is_float32(cells.type) else table.numbers(name)
    if not (finite := np.isfinite(values)).all():
        raise InputError(f"{table.cell(name, int(finite.argmin()))}: a network needs a number there.")
    if not pa.types.is_floating(cells.type) and len(large := _beyond_float64(values)):
        texts = table.select([name]).take(large).columns[name].cast(pa.string()).to_pylist()
        for row, text in zip(large.tolist(), texts, strict=True):
            digits = "".join(filter(str.isdecimal, text)).lstrip("0")
            held = str(abs(int(values[row])))
            if len(digits) >= len(held) and "e" not in text.lower() and not digits.startswith(held):
                raise InputError(f"{table.cell(name, row)}, {_TOO_LONG}")
    return values


def _labels(name: str, y: NDArray[Any]) -> Categories:
    values, indices = np.unique(y, return_inverse=True)
    texts = [str(value) for value in values.tolist()]
    return _as_sorted_by_libraries(merge_spellings(name, texts, indices.astype(np.int32)))


def _as_sorted_by_libraries(labels: Categories) -> Categories:
    """scikit-learn and torchvision number words by code point, capitals first, and so do users' models."""
    if not any(label[0].isalpha() for label in labels.labels):
        return labels
    names, ranks = np.unique(labels.labels, return_inverse=True)
    return replace(
        labels, codes=np.append(ranks, -1).astype(np.int32)[labels.codes], labels=tuple(names.tolist())
    )


def _class_indices(
    labels: Categories, classes: Sequence[str] | None, limits: Limits
) -> tuple[NDArray[np.int64], tuple[str, ...] | None]:
    """The class index of each distinct label, and the classes' names."""
    if classes is not None:
        index_of = {value_key(name): index for index, name in enumerate(classes)}
        if unknown := [name for name in labels.labels if value_key(name) not in index_of]:
            raise InputError(f"The labels {listing(unknown)} are not among the classes {listing(classes)}.")
        return np.array([index_of[value_key(name)] for name in labels.labels]), tuple(classes)
    if all(name.isascii() and name.isdigit() and len(name) < 19 for name in labels.labels):
        indices = np.array([int(name) for name in labels.labels])
        check_limit(limits, "classes", int(indices.max()) + 1, "classes (whole-number labels count from 0)")
        return indices, None
    return np.arange(len(labels.labels)), labels.labels
