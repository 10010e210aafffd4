"""Labelled examples for a network: from arrays, a folder of images or a table of numbers."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from assay.schemas.examples import ExampleOptions
from assay.schemas.limits import Limits
from assay.schemas.reading import ReadingOptions
from assay.schemas.robustness import LABEL_NAMES
from assay_engine.data.examples.arrays import ArrayHeader, array_headers, find_array, read_array, read_rows
from assay_engine.data.examples.classes import (
    array_labels,
    as_sorted_by_libraries,
    class_indices,
    column_spellings,
    is_index,
    kept_apart,
)
from assay_engine.data.examples.exact import check_finite, exact_array, exact_matrix
from assay_engine.data.examples.pixels import with_pixels_settled
from assay_engine.data.examples.subset import limited_rows
from assay_engine.data.formats.archives import Archive, unzipped
from assay_engine.data.formats.blobs import Blob, in_memory, recognise, upload_blob
from assay_engine.data.names import column_listing, listing, name_key, quoted
from assay_engine.data.table.categories import Categories
from assay_engine.data.table.header import Request
from assay_engine.data.table.reading import load_table
from assay_engine.errors import InputError, check_limit
from assay_engine.job import InputFile


@dataclass(frozen=True)
class Folders:
    """What a folder of images shows beside its pixels and labels."""

    empty: tuple[str, ...]
    """Sub-folders with no image, which may or may not be classes of the model."""
    first_in_colour: str | None
    """The path of the first image whose channels differ."""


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
    labels: tuple[str, ...] = ()
    """Every distinct label in the file, as it is written, whichever examples a limit keeps."""
    folders: Folders | None = None
    spellings: NDArray[np.object_] | None = None
    """Each example's label before spellings were merged, for a model that keeps them apart."""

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

    def take(self, rows: slice | NDArray[Any]) -> "Examples":
        spellings = None if self.spellings is None else self.spellings[rows]
        return replace(self, x=self.x[rows], y=self.y[rows], rows=self.rows[rows], spellings=spellings)

    def noting(self, *notes: str) -> "Examples":
        return replace(self, notes=(*self.notes, *notes))

    def with_channels(self, channels: int) -> "Examples":
        """Grey image files fit one channel or three, however they were saved."""
        if self.folders is None or self.x.shape[1] == channels:
            return self
        if channels == 3:
            return replace(self, x=self.x.repeat(3, axis=1))
        if self.folders.first_in_colour:
            raise InputError(
                f"{self.folders.first_in_colour!r} is in colour, but the model takes grey images. Convert "
                "the images to grey as they were for its training."
            )
        return replace(self, x=np.ascontiguousarray(self.x[:, :1]))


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
    """At most `limit` examples, as `limited_rows` chooses them. `label` names the labels' column or array.

    Whole-number labels are class indices. Others are numbered in sorted order, or by their place in
    `classes` or else the option of that name: a test set takes its training set's `class_names`.
    """
    options = options if isinstance(options, ExampleOptions) else ExampleOptions(**options.model_dump())
    examples, total = _read(upload_blob(file, limits), options, label, limit)
    if options.features and not examples.feature_names:
        raise InputError(f"--features names the columns of a table, and {file.name} is not one.")
    indices, class_names = class_indices(
        examples.labels, classes or options.classes, limits, stated=bool(options.classes)
    )
    x = with_pixels_settled(examples.x, options.pixels, file.name)
    # Whole-number labels may be positions among the classes, and not their names.
    examples = replace(examples, spellings=None) if all(map(is_index, examples.labels)) else examples
    y = kept_apart(indices[examples.y], examples.spellings, class_names)
    examples = replace(examples, x=x, y=y, class_names=class_names)
    if examples.rows[-1] >= len(x):
        examples = examples.noting(
            f"The data is ordered by class, so the {len(x):,} examples were taken from all {total:,}, with "
            "the classes in proportion."
        )
    if len(x) < total and (seen := len(np.unique(examples.y))) < len(indices):
        examples = examples.noting(
            f"The {len(x):,} examples hold only {seen:,} of the {len(indices):,} classes."
        )
    return examples


def read_features(archive: Archive, limit: int | None = None) -> tuple[NDArray[Any], int]:
    """The array `x` as uint8 or finite float32, and the number of rows that it has in all."""
    header = _features_header(archive)
    x = _one_example_a_row(read_array(archive, header, limit))
    if x.dtype != np.uint8:
        with np.errstate(over="ignore"):
            x = x.astype(np.float32, copy=False)
        check_finite(x, np.arange(len(x)), archive.name)
    return x, header.shape[0]


# Examples whose `y` indexes their `labels`, and how many the file holds.
_Read = tuple[Examples, int]


def _read(blob: Blob, options: ExampleOptions, label: str | None, limit: int | None) -> _Read:
    if recognise(blob) == "zip":
        with unzipped(blob) as archive:
            if archive.layout == "arrays":
                return _from_arrays(archive, label or "y", limit, blob.limits)
            if archive.layout == "images":
                return _from_images(archive, blob, options, limit)
            if len(archive.members) == 1 and archive.members[0].lower().endswith(".npz"):
                with unzipped(in_memory(archive.files[archive.members[0]])) as inner:
                    if inner.layout == "arrays":
                        return _from_arrays(inner, label or "y", limit, blob.limits)
    return _from_table(blob, options, label, limit)


def _from_arrays(archive: Archive, label: str, limit: int | None, limits: Limits) -> _Read:
    header = _features_header(archive)
    y = read_array(archive, find_array(array_headers(archive), label, archive.name))
    if len(y) != (total := header.shape[0] if header.shape else 0):
        raise InputError(f"{archive.name} has {total:,} examples in 'x' but {len(y):,} labels in {label!r}.")
    if y.size > total:
        if y.ndim != 2 or y.dtype.kind == "U" or not (np.isin(y, (0, 1)).all() and (y.sum(1) == 1).all()):
            raise InputError(f"{label!r} in {archive.name} has shape {y.shape}: give one label an example.")
        y = y.argmax(axis=1)
    labels = array_labels(label, y.ravel())
    _check_labels(labels, archive.name, limits)
    rows = limited_rows(labels.codes, limit)
    x = exact_array(_one_example_a_row(read_rows(archive, header, rows)), rows, archive.name)
    return replace(_labelled(x, labels, rows), spellings=y.ravel()[rows].astype(object)), total


def _from_images(archive: Archive, blob: Blob, options: ExampleOptions, limit: int | None) -> _Read:
    from assay_engine.data.examples import images

    empty = images.empty_folders(archive, blob)
    classes = images.image_classes(archive, one_is_enough=bool(empty or options.classes))
    names, codes = np.unique(list(classes.values()), return_inverse=True)
    labels = Categories("folder", codes.astype(np.int32), tuple(names.tolist()))
    _check_labels(labels, archive.name, blob.limits)
    rows = limited_rows(labels.codes, limit, grouped=True)
    paths = np.array(list(classes), object)[rows].tolist()
    x, rotated = images.read_images(archive, paths, exif_rotation=options.exif_rotation)
    notes = []
    if others := [member for member in archive.members if member not in classes]:
        notes.append(f"Files that are not images were skipped: {listing(others)}.")
    if rotated:
        notes.append(
            f"{rotated:,} of the {len(x):,} images were turned upright by their EXIF orientation. "
            "--no-exif-rotation leaves them as stored."
        )
    in_colour = (path for path, image in zip(paths, x, strict=True) if (image[1:] != image[0]).any())
    folders = Folders(empty, next(in_colour, None))
    return replace(_labelled(x, labels, rows), notes=tuple(notes), folders=folders), len(classes)


def _from_table(blob: Blob, options: ExampleOptions, label: str | None, limit: int | None) -> _Read:
    table = load_table(blob, Request(options, expected=[*([label] if label else []), *options.features]))
    if label is None:
        candidates = [name for name in table.names if name_key(name) in LABEL_NAMES]
        if len(candidates) != 1:
            raise InputError(
                f"Name the labels' column of {table.name} with --label. "
                f"Its columns are {column_listing(table.names)}."
            )
        label = candidates[0]
    labels = as_sorted_by_libraries(table.categories(label))
    _check_labels(labels, table.name, blob.limits)
    others = tuple(name for name in table.names if name != labels.column)
    features = tuple(map(table.resolve, options.features)) or others
    if not features:
        raise InputError(f"{table.name} has no column of features beside {quoted(labels.column)}.")
    if labels.column in features:
        raise InputError(f"{quoted(labels.column)} holds the labels. Leave it out of --features.")
    rows = limited_rows(labels.codes, limit)
    x = exact_matrix(table.take(rows) if len(rows) < table.rows else table, features)
    examples = replace(_labelled(x, labels, rows), spellings=column_spellings(table, labels.column)[rows])
    return replace(examples, feature_names=features, notes=table.notes), table.rows


def _labelled(x: NDArray[Any], labels: Categories, rows: NDArray[np.int64]) -> Examples:
    return Examples(x, labels.codes[rows].astype(np.int64), rows=rows, labels=labels.labels)


def _check_labels(labels: Categories, file: str, limits: Limits) -> None:
    check_limit(limits, "classes", len(labels.labels), "distinct labels")
    if (labels.codes < 0).any():
        row = int(labels.codes.argmin()) + 1
        raise InputError(f"In {file}, example {row:,} has no label in {quoted(labels.column)}.")


def _features_header(archive: Archive) -> ArrayHeader:
    header = find_array(array_headers(archive), "x", archive.name)
    if header.dtype.kind in "US":
        raise InputError(f"Array 'x' in {archive.name} holds text, not numbers.")
    return header


def _one_example_a_row(x: NDArray[Any]) -> NDArray[Any]:
    return x[:, None] if x.ndim == 1 else x
