"""Data from several sources, pooled, with each row's source."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from assay.schemas.limits import Limits
from assay.schemas.reading import ReadingOptions
from assay_engine.data.examples.arrays import array_table
from assay_engine.data.examples.reading import read_features
from assay_engine.data.formats.archives import Archive, unzipped
from assay_engine.data.formats.blobs import Blob, in_memory, recognise, upload_blob
from assay_engine.data.formats.values import concatenate
from assay_engine.data.names import holds_values, listing, name_key, quoted
from assay_engine.data.table.header import Request
from assay_engine.data.table.reading import load_table
from assay_engine.data.table.table import Part, Table
from assay_engine.errors import InputError, check_limit
from assay_engine.job import InputFile

_SUFFIX = re.compile(
    r"\.(csv|tsv|tab|txt|jsonl|ndjson|json|parquet|pq|xls[xm]?|ods|arff|data|npz)(\.gz)?$", re.I
)
_DOCUMENTS = re.compile(
    r"(^|/)((readme|licen[cs]e|notes?)(\.txt)?|.*\.(md|rst|pdf|docx?|html|png|jpg|py|ipynb))$", re.I
)
_NOTES = 5
_SMALL_BYTES = 2**24


@dataclass(frozen=True)
class Bundle:
    names: tuple[str, ...]
    """The sources, sorted."""
    source: NDArray[np.int32]
    """Each row's index in `names`."""
    table: Table
    """All rows, without the source column. Of .npz sources, the one-dimensional arrays such as `y`."""
    x: NDArray[Any] | None = None
    """Of .npz sources, the examples: uint8 pixels or finite float32."""

    @property
    def notes(self) -> tuple[str, ...]:
        return self.table.notes


def read_bundle(
    file: InputFile,
    options: ReadingOptions,
    limits: Limits,
    *,
    source_column: str | None = None,
    expected: Sequence[str] = (),
) -> Bundle:
    """An archive with one file a source, or a table (in one file or many) with a `source_column`."""
    blob = upload_blob(file, limits)
    request = Request(options, expected if source_column is None else [*expected, source_column])
    if recognise(blob) == "zip":
        with unzipped(blob) as archive:
            if archive.layout == "images":
                raise InputError(f"{blob.name} holds images. Save each source as an .npz with x and y.")
            if archive.layout == "bundle":
                bundle = _pool(archive, request)
                if source_column is None:
                    return bundle
                return _split(bundle.table, bundle.x, source_column, limits)
            if archive.layout == "arrays" and source_column is not None:
                return _split(array_table(archive, request), read_features(archive)[0], source_column, limits)
        blob.budget.spent = 0  # A workbook is opened again below.
    if source_column is None:
        raise InputError(
            f"{blob.name} is a single file. Name the column that tells its sources apart with "
            "--source-column, or send a folder or zip with one file a source."
        )
    return _split(load_table(blob, request), None, source_column, limits)


def source_files(archive: Archive) -> dict[str, Blob]:
    """By the source's name: the file's stem, with its folders where stems repeat."""
    paths = [path for path in archive.members if not _DOCUMENTS.search(path)]
    if not paths:
        raise InputError(f"{archive.name} holds no tables, only {listing(archive.members)}.")
    parts = [_SUFFIX.sub("", path).split("/") for path in paths]
    for depth in range(1, max(map(len, parts)) + 1):
        names = ["/".join(part[-depth:]) for part in parts]
        if len(set(names)) == len(names):
            return {name: archive.files[path] for name, path in sorted(zip(names, paths, strict=True))}
    twice = Counter(names).most_common(1)[0][0]
    raise InputError(f"{archive.name} holds source {quoted(twice)} in more than one format. Keep one.")


def load_source(blob: Blob, request: Request) -> tuple[Table, NDArray[Any] | None]:
    """One file of a bundle: its table, and its examples if it is an .npz."""
    if recognise(blob) == "zip" and not blob.name.lower().endswith((".xlsx", ".xlsm")):
        with unzipped(in_memory(blob)) as archive:
            if archive.layout == "arrays":
                table, (x, _) = array_table(archive, request), read_features(archive, request.max_rows)
                _check_lengths(table, x)
                return table, x
    return load_table(blob, request, is_member=True), None


def _split(table: Table, x: NDArray[Any] | None, column: str, limits: Limits) -> Bundle:
    _check_lengths(table, x)
    sources = table.categories(column)
    check_limit(limits, "sources", len(sources.labels), "sources")
    if (sources.codes < 0).any():
        raise InputError(f"{table.cell(column, int(sources.codes.argmin()))}, but every row needs a source.")
    rest = table.select([name for name in table.names if name != sources.column])
    return Bundle(sources.labels, sources.codes, rest, x)


def _check_lengths(table: Table, x: NDArray[Any] | None) -> None:
    if x is not None and len(x) != table.rows:
        raise InputError(f"{table.name} has {len(x):,} examples in 'x' but {table.rows:,} labels.")


def _pool(archive: Archive, request: Request) -> Bundle:
    files = source_files(archive)
    limits = next(iter(files.values())).limits
    check_limit(limits, "sources", len(files), "sources")
    tables, arrays, rows = [], [], 0
    for blob in files.values():
        # A reader opens its file several times, and each would inflate it afresh.
        table, x = load_source(in_memory(blob) if archive.sizes[blob.name] < _SMALL_BYTES else blob, request)
        rows += table.rows
        check_limit(limits, "rows", rows, "rows")
        tables.append(table)
        arrays.append(x)
    notes = [note for table in tables for note in table.notes]
    if len(notes) > _NOTES:
        notes[_NOTES:] = [f"{len(notes) - _NOTES:,} more notes like these concern other sources."]
    if skipped := [path for path in archive.members if _DOCUMENTS.search(path)]:
        notes.append(f"Files that are not tables were skipped: {listing(skipped)}.")
    source = np.repeat(np.arange(len(tables), dtype=np.int32), [table.rows for table in tables])
    pooled = replace(_pool_tables(archive.name, tables), notes=tuple(notes))
    return Bundle(tuple(files), source, pooled, _pool_arrays(tables, arrays))


def _pool_tables(name: str, tables: list[Table]) -> Table:
    """Columns are matched by name, in any order, to those that most sources have."""
    keys = {names: tuple(sorted(map(name_key, names))) for names in {table.names for table in tables}}
    usual = Counter(keys[table.names] for table in tables).most_common(1)[0][0]
    reference = next(table for table in tables if keys[table.names] == usual)
    for table in tables:
        if keys[table.names] != usual:
            having, lacking = (
                (table, reference) if set(keys[table.names]) - set(usual) else (reference, table)
            )
            odd = [name for name in having.names if name_key(name) not in keys[lacking.names]]
            if holds_values(having.names):
                raise InputError(
                    f"{having.name} and {lacking.name} have different columns, and the first row of "
                    f"{having.name} looks like data. Every source needs a header with the same columns."
                )
            raise InputError(
                f"{having.name} has the columns {listing(odd or having.names)} but {lacking.name} does not. "
                "Every source needs the same columns."
            )

    def pooled(column: str) -> pa.ChunkedArray:
        chunks = [chunk for table in tables for chunk in table.columns[table.resolve(column)].chunks]
        return concatenate(chunks, reference.notation.decimal)

    return Table(
        name,
        {column: pooled(column) for column in reference.names},
        sum(table.rows for table in tables),
        notation=reference.notation,
        parts=tuple(Part(table.name, table.rows, table.notation) for table in tables),
    )


def form(x: NDArray[Any] | None) -> str:
    """What a source holds, in words. Sources can be pooled only if it is the same."""
    return "a table" if x is None else f"{x.dtype} examples of shape {x.shape[1:]}"


def _pool_arrays(tables: list[Table], arrays: list[NDArray[Any] | None]) -> NDArray[Any] | None:
    for table, x in zip(tables, arrays, strict=True):
        if (own := form(x)) != (first := form(arrays[0])):
            raise InputError(f"{table.name} holds {own} but {tables[0].name} holds {first}.")
    return None if arrays[0] is None else np.concatenate([x for x in arrays if x is not None])
