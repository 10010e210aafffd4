"""The fairness audit of a trained model on the held-out rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from assay.schemas.fairness import FairnessOptions, FairnessResult
from assay_engine.data.names import name_key
from assay_engine.data.table.arrow import from_numpy, from_texts
from assay_engine.data.table.table import Table
from assay_engine.errors import SoundnessError
from assay_engine.fairness.job import audit_table
from assay_engine.job import Context, InputFile, Outcome
from assay_engine.models.onnx_file import open_session, read_model, run_session
from assay_engine.sources.features.sample import Ints
from assay_engine.stats import Floats
from assay_engine.training.fair.arrays import example_shape, examples
from assay_engine.training.fair.export import write_onnx
from assay_engine.training.fair.model import Model
from assay_engine.training.fair.terms import Categorical, Linear, Term, column_floats, with_spellings

CHECKED_ROWS = 2_000
AGREEMENT = 1e-3


def assess(model: Model, table: Table, options: FairnessOptions, context: Context) -> Outcome[FairnessResult]:
    """Export the model, check that onnxruntime computes what was trained, and audit the file."""
    file = InputFile(context.output / "model.onnx", "model.onnx")
    terms = [with_spellings(term, table) if isinstance(term, Categorical) else term for term in model.terms]
    write_onnx(replace(model, terms=terms), file.path)
    session = open_session(read_model(file, context.limits), optimise=True)

    def probabilities(start: int) -> tuple[Table, Floats]:
        rows = table.take(np.arange(start, min(start + CHECKED_ROWS, table.rows)))
        return rows, run_session(session, None, {term.column: _feed(term, rows) for term in model.terms})[1]

    head, exported = probabilities(0)
    if not np.allclose(exported, model.probabilities(head), atol=AGREEMENT):
        raise SoundnessError("The exported model does not compute what was trained.")
    if example_shape(table) is None:
        return audit_table(table, options, context, model=file)
    decisions = [probabilities(start)[1].argmax(1) for start in range(0, table.rows, CHECKED_ROWS)]
    return assess_decisions(model, np.concatenate(decisions), table, options, context)


def assess_decisions(
    model: Model, decisions: Ints, table: Table, options: FairnessOptions, context: Context
) -> Outcome[FairnessResult]:
    """The groups' figures alone: with no feature columns, there are no proxies or near pairs to look for."""
    audited, name = table.select([*options.protected, str(options.label)]), "decision"
    while name in map(name_key, audited.names):
        name += " made"
    column = pa.chunked_array([from_texts(model.classes).take(from_numpy(decisions))])
    audited = replace(audited, columns=audited.columns | {name: column})
    return audit_table(audited, options.model_copy(update={"prediction": name}), context)


def _feed(term: Term, table: Table) -> NDArray[Any]:
    if isinstance(term, Linear):
        return examples(table).reshape(-1, *term.shape)
    if isinstance(term, Categorical) and term.is_text:
        spelling = {level: key for key, level in term.keys.items()}
        return np.array([spelling.get(level, "") for level in range(term.width)], object)[
            term.codes(table), None
        ]
    return column_floats(table.numbers(term.column))[:, None]
