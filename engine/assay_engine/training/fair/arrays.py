"""The examples of .npz sources as one column of the table, so that rows are chosen in one way."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from assay_engine.data.examples.reading import as_floats
from assay_engine.data.table.arrow import from_numpy
from assay_engine.data.table.table import Table
from assay_engine.sources.features.sample import Ints
from assay_engine.stats import Floats

EXAMPLES = "x"


def with_examples(table: Table, x: NDArray[Any] | None) -> Table:
    if x is None:
        return table
    storage = pa.FixedSizeListArray.from_arrays(from_numpy(x.ravel()), x[0].size)
    kind = pa.fixed_shape_tensor(storage.type.value_type, x.shape[1:])
    column = pa.chunked_array([pa.ExtensionArray.from_storage(kind, storage)])
    return replace(table, columns=table.columns | {EXAMPLES: column})


def example_shape(table: Table) -> tuple[int, ...] | None:
    """None for a table of plain columns."""
    kind = table.columns[EXAMPLES].type if EXAMPLES in table.columns else None
    return tuple(kind.shape) if isinstance(kind, pa.FixedShapeTensorType) else None


def examples(table: Table, rows: slice | Ints = slice(None)) -> Floats:
    """(rows, values) float32. For a slice of the rows, it may be a read-only view."""
    (chunk,) = table.columns[EXAMPLES].chunks
    return as_floats(np.from_dlpack(chunk.storage.flatten()).reshape(table.rows, -1)[rows])
