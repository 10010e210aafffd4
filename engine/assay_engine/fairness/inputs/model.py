"""An ONNX model run on a table: decisions, and scores where it gives them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from assay.schemas.fairness import SCORE_ROUNDING, VOTE_ROUNDING, FairnessOptions
from assay.schemas.limits import Limits
from assay_engine.data.names import listing, name_key
from assay_engine.data.table.table import Table
from assay_engine.errors import InputError, check_limit
from assay_engine.fairness.groups.shares import Floats, Mask
from assay_engine.fairness.inputs.model_inputs import Input, Values, match_inputs
from assay_engine.fairness.inputs.model_outputs import Outputs, plan_outputs
from assay_engine.fairness.inputs.outcomes import ModelOutput
from assay_engine.job import InputFile
from assay_engine.models.onnx_file import listed_in_metadata, open_session, read_model, run_session
from assay_engine.models.outputs.graph import LINEAR_LAYERS
from assay_engine.models.outputs.kinds import UnknownKindError
from assay_engine.models.outputs.reading import keep_output, read_outputs

# The rows on which the file is first run, to see what its outputs are.
PROBE_ROWS = 61
BATCH_ROWS = 2**13
HANDLES_MISSING = {"Imputer", "IsNaN", "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}


@dataclass
class TableModel:
    proto: onnx.ModelProto
    inputs: list[Input]
    options: FairnessOptions
    limits: Limits
    _opened: tuple[Outputs, onnxruntime.InferenceSession] | None = None
    """From the first call on: a pipeline can be run only on rows that its encoders know."""

    @property
    def columns(self) -> list[str]:
        return [column for each in self.inputs for column in each.columns]

    @property
    def is_network(self) -> bool:
        """Whether it is worth importing torch to look for a bound."""
        one_matrix = len(self.inputs) == 1 and self.inputs[0].dtype.kind == "f"
        return one_matrix and any(node.op_type in LINEAR_LAYERS for node in self.proto.graph.node)

    @property
    def notes(self) -> tuple[str, ...]:
        """On how the outputs were read, once it has run. A threshold replaces the label."""
        return self._opened[0].reading.notes if self._opened and self.options.threshold is None else ()

    def predict(self, values: Values, progress: Callable[[float], None] = lambda share: None) -> ModelOutput:
        outputs, session = self._opened = self._opened or self._open(values)
        given = self._run(session, outputs.tensors, values, progress)
        output = outputs.interpret(given, self._unanswerable(values))
        if output.scores is not None and outputs.scores and given[outputs.scores].dtype == np.float32:
            self._round_to_threshold(output.scores)
        return output

    def _open(self, values: Values) -> tuple[Outputs, onnxruntime.InferenceSession]:
        feed = self._feed(values, slice(0, self._batch(PROBE_ROWS)))
        try:
            reading = read_outputs(self.proto, feed, len(feed[self.inputs[0].name]))
            outputs = plan_outputs(reading, self.options)
        except UnknownKindError as error:
            raise InputError(f"{error} Or give a --threshold on its own scale.") from error
        if reading.scores:
            check_limit(self.limits, "classes", reading.graph.width(reading.scores), "outputs of the model")
        return outputs, open_session(reading.graph.model(outputs.tensors), optimise=True)

    def _batch(self, otherwise: int) -> int:
        return next((each.batch for each in self.inputs if each.batch), otherwise)

    def _feed(self, values: Values, rows: slice) -> dict[str, NDArray[Any]]:
        return {each.name: each.feed(values, rows) for each in self.inputs}

    def _round_to_threshold(self, scores: Floats) -> None:
        if (threshold := self.options.threshold) is None:
            return
        votes = any(
            node.op_type == "TreeEnsembleClassifier"
            and all(each.s == b"NONE" for each in node.attribute if each.name == "post_transform")
            for node in self.proto.graph.node
        )
        near = np.isclose(scores, threshold, rtol=VOTE_ROUNDING if votes else SCORE_ROUNDING, atol=0)
        scores[near] = threshold

    def _run(
        self,
        session: onnxruntime.InferenceSession,
        tensors: list[str],
        values: Values,
        progress: Callable[[float], None],
    ) -> dict[str, NDArray[Any]]:
        """Each of these tensors, [rows, columns]."""
        rows, step = len(values[self.columns[0]]), self._batch(BATCH_ROWS)
        batches = []
        for start in range(0, rows, step):
            feed = self._feed(values, slice(start, start + step))
            fed = len(feed[self.inputs[0].name])
            outputs = run_session(session, tensors, feed)
            if not all(output.size and output.size % fed == 0 for output in outputs):
                raise InputError("The model does not give one class, or one set of scores, for each row.")
            batches.append([output.reshape(fed, -1)[: rows - start] for output in outputs])
            progress(start / rows)
        return dict(zip(tensors, map(np.concatenate, zip(*batches, strict=True)), strict=True))

    def _unanswerable(self, values: Values) -> Mask:
        """Rows with a missing number that the model has no way to take. It would still answer something."""
        copes = any(node.op_type in HANDLES_MISSING for node in self.proto.graph.node)
        missing = np.zeros(len(values[self.columns[0]]), bool)
        for each in self.inputs:
            if each.dtype.kind in "biu" or (each.dtype.kind == "f" and not copes):
                for column in each.columns:
                    missing |= np.isnan(values[column])
        return missing


def load_table_model(file: InputFile, table: Table, options: FairnessOptions, limits: Limits) -> TableModel:
    proto = read_model(file, limits)
    keep_output(proto, options.use_output)
    listed = list(listed_in_metadata(proto, "features") or ())
    own, asked = (list(map(name_key, names)) for names in (listed, options.features))
    if asked != own and sorted(asked) == sorted(own):
        raise InputError(
            f"The model takes its columns in the order {listing(listed)}, but --features gives another. "
            "Leave out --features."
        )
    inputs = match_inputs(proto, table, options.model_copy(update={"features": options.features or listed}))
    return TableModel(proto, inputs, options, limits)
