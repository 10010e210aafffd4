"""Parquet: numbers stay numbers, and every other type becomes text."""

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from assay_engine.datasets.arrow import is_number_type
from assay_engine.datasets.blobs import Blob, reading
from assay_engine.datasets.header import Request, choose_columns
from assay_engine.datasets.names import quoted
from assay_engine.datasets.numbers import Notation
from assay_engine.datasets.table import Table
from assay_engine.errors import InputError, check_limit

_BATCH_CELLS = 2**23


def read_parquet(blob: Blob, request: Request) -> Table:
    with blob.open() as stream, reading(blob.name, pa.ArrowException, OSError, ValueError):
        metadata = pq.read_metadata(stream)
        check_limit(blob.limits, "rows", metadata.num_rows, "rows")
        fields = [field for field in metadata.schema.to_arrow_schema() if field.name != "__index_level_0__"]
        kept = {
            name: fields[index]
            for name, index in choose_columns([field.name for field in fields], request, blob).items()
        }
        if nested := [name for name, field in kept.items() if pa.types.is_nested(field.type)]:
            if request.columns is not None:
                raise InputError(f"Column {quoted(nested[0])} of {blob.name} holds lists, not single values.")
            kept = {name: field for name, field in kept.items() if name not in nested}
        names = [field.name for field in kept.values()]
        # As dictionaries, long texts that repeat are not multiplied in memory.
        file = pq.ParquetFile(stream, metadata=metadata, read_dictionary=names, pre_buffer=False)
        batch_size = min(request.max_rows or _BATCH_CELLS, 1 + _BATCH_CELLS // max(1, len(names)))
        batches, rows = [], 0
        for batch in file.iter_batches(batch_size, columns=names, use_threads=False):
            rows += len(batch)
            check_limit(blob.limits, "rows", rows, "rows")
            blob.budget.spend(batch.nbytes)
            batch.validate(full=True)
            batches.append([_plain(batch.column(name)) for name in names])
            if request.satisfied(rows):
                break
    if not rows:
        raise InputError(f"{blob.name} has a header but no rows.")
    columns = {name: pa.chunked_array([batch[index] for batch in batches]) for index, name in enumerate(kept)}
    notes = [f"{blob.name}: column {quoted(name)} holds lists and was left out." for name in nested]
    return Table(blob.name, columns, rows, tuple(notes), Notation(request.options.decimal))


def _plain(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return column.cast(pa.dictionary(pa.int32(), pa.string()))
    if pa.types.is_float16(column.type):
        return column.cast(pa.float32())
    if is_number_type(column.type):
        return column
    if pa.types.is_boolean(column.type):
        return pc.utf8_capitalize(column.cast(pa.string())).dictionary_encode()
    return column.cast(pa.string())
