"""Feeding a table's columns to an ONNX model."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from pydantic import TypeAdapter, ValidationError

from assay.schemas.fairness import LEAST_SHOWN, FairnessOptions
from assay_engine.data.names import column_listing, listing, name_key, quoted
from assay_engine.data.table.table import Table
from assay_engine.data.table.units import CURRENCY, unit_of, usual_sign
from assay_engine.errors import InputError
from assay_engine.fairness.inputs.features import counts_rows, other_columns
from assay_engine.fairness.inputs.model_text import find_vocabularies, read_texts
from assay_engine.models.onnx_file import model_inputs

Values = dict[str, NDArray[Any]]
"""By column, [rows]: floats with NaN for missing, or text objects."""


@dataclass(frozen=True)
class Input:
    name: str
    columns: list[str]
    dtype: np.dtype[Any]
    flat: bool
    """Shaped [rows], not [rows, columns]."""
    batch: int | None
    """The number of rows, where the model fixes it."""

    def feed(self, values: Values, rows: slice) -> NDArray[Any]:
        block = np.stack([values[column][rows] for column in self.columns], axis=1)
        if self.dtype.kind in "biu":
            block = np.nan_to_num(block)
        if self.batch and len(block) < self.batch:
            block = np.resize(block, (self.batch, len(self.columns)))
        with np.errstate(over="ignore"):
            return (block[:, 0] if self.flat else block).astype(self.dtype, copy=False)


def match_inputs(model: onnx.ModelProto, table: Table, options: FairnessOptions) -> list[Input]:
    """Inputs are named for their columns, or there is one, a matrix."""
    declared = model_inputs(model)
    if not declared:
        raise InputError("The model has no inputs.")
    inputs = []
    for value in declared:
        tensor = value.type.tensor_type
        shape = (
            [dim.dim_value or None for dim in tensor.shape.dim] if tensor.HasField("shape") else [None, None]
        )
        if not tensor.elem_type or len(shape) not in (1, 2):
            raise InputError(f"The model's input {quoted(value.name)} is not a column or a matrix of rows.")
        width = shape[1] if len(shape) == 2 else 1
        listed = len(declared) == 1 and options.features
        column = _named_column(value.name, table) if width in (1, None) and not listed else None
        if column is None and len(declared) > 1:
            raise InputError(
                f"The model's input {quoted(value.name)} is none of the columns "
                f"{column_listing(table.names)}."
            )
        columns = [column] if column else _matrix_columns(width, table, options)
        dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type))
        inputs.append(Input(value.name, columns, dtype, len(shape) == 1, shape[0]))
    return inputs


def _named_column(name: str, table: Table) -> str | None:
    def as_exported(text: str) -> str:
        # skl2onnx makes each column's name an identifier.
        return name_key(re.sub(r"[\W_]+", " ", text))

    if name in table.names:
        return name
    found = [column for column in table.names if as_exported(column) == as_exported(name)]
    return found[0] if len(found) == 1 else None


def _matrix_columns(width: int | None, table: Table, options: FairnessOptions) -> list[str]:
    if options.features:
        if width not in (None, len(options.features)):
            raise InputError(
                f"The model takes {width} columns, but --features names {len(options.features)}."
            )
        return [table.resolve(name) for name in options.features]
    others, protected = other_columns(table, options), set(map(table.resolve, options.protected))
    for columns in (others, [name for name in others if name not in protected]):
        # A running number could make the count of columns fit by accident.
        if len(columns) == width and not any(counts_rows(table, name) for name in columns):
            return columns
    raise InputError(
        f"The model takes a matrix of {width or 'some'} columns, and the table offers {listing(others)}. "
        "Name the model's columns, in order, with --features."
    )


def read_values(
    model: onnx.ModelProto,
    inputs: Sequence[Input],
    table: Table,
    protected: Sequence[str] = (),
    *,
    show_rows: bool = False,
) -> tuple[Values, list[str]]:
    """The model's columns, and notes on values that it has never seen."""
    texts = {each.name: each.columns for each in inputs if each.dtype.kind == "O"}
    vocabularies = find_vocabularies(model.graph, texts)
    values: Values = {}
    notes = []
    for each in inputs:
        for column in each.columns:
            if each.name not in texts:
                values[column] = _numbers(table, column, each.dtype)
                continue
            vocabulary = vocabularies.get(column, [])
            values[column], unseen = read_texts(table, column, vocabulary, protected=column in protected)
            if unseen:
                notes.append(_unseen_note(column, unseen, values[column], show_rows=show_rows))
    return values, notes


def check_units(model: onnx.ModelProto, inputs: Sequence[Input], table: Table) -> None:
    """Asks where a column is written in other units than a model from `assay train fair` recorded."""
    recorded, percent = _recorded_units(model), table.notation.percent
    for each in inputs:
        if each.name not in recorded:
            continue
        column = each.columns[0]
        trained, given = usual_sign(recorded[each.name]), unit_of(table.columns[column], percent)
        start = f"The model was trained on {quoted(column)}"
        if trained and given and trained != given:
            raise InputError(f"{start} in {trained}, but the table has it in {given}. Convert the column.")
        if trained == "%" and (percent == "number" or not (given or percent)):
            raise InputError(
                f"{start} with 12% as 0.12, which may not be this table's scale. Write the column with "
                "percent signs or as fractions, and give --percent fraction."
            )
        if given == "%" and not (trained or percent):
            raise InputError(
                f"{start} without percent signs, but the table has them. Give --percent fraction if 12% was "
                "0.12 in training, or --percent number if it was 12."
            )


def _recorded_units(model: onnx.ModelProto) -> dict[str, str]:
    """By the name of the input. Another tool's metadata may use the key for something else."""
    for entry in model.metadata_props:
        if entry.key == "units":
            with suppress(ValidationError):
                units = TypeAdapter(dict[str, str]).validate_json(entry.value)
                return {name: unit for name, unit in units.items() if re.fullmatch(f"|%|{CURRENCY}", unit)}
    return {}


def _unseen_note(column: str, unseen: list[str], texts: NDArray[Any], *, show_rows: bool) -> str:
    """A value that few rows have may be one person's, so by default it is only counted."""
    counts = Counter(texts.tolist())
    shown = [text for text in unseen if show_rows or counts[text] >= LEAST_SHOWN]
    rare = len(unseen) - len(shown)
    start = f"The model does not know these values of {quoted(column)}: {listing(shown)}"
    if not rare:
        return f"{start}."
    values = "value" if rare == 1 else "values"
    start = (
        f"{start}, and {rare:,} other {values}"
        if shown
        else f"The model does not know {rare:,} {values} of {quoted(column)}"
    )
    return f"{start}. Values that fewer than {LEAST_SHOWN} rows have are listed only with --show-rows."


def _numbers(table: Table, name: str, dtype: np.dtype[Any]) -> NDArray[np.float64]:
    numbers = table.numbers(name)
    if dtype.kind in "biu" and (fraction := numbers % 1 > 0).any():
        raise InputError(f"{table.cell(name, int(fraction.argmax()))}, but the model takes whole numbers.")
    return numbers
