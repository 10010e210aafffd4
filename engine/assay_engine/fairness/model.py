"""An ONNX model run on a table: decisions, and scores where it gives them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from scipy.special import expit, softmax

from assay.schemas.fairness import SCORE_ROUNDING, VOTE_ROUNDING, FairnessOptions
from assay.schemas.limits import Limits
from assay_engine.datasets.categories import Categories
from assay_engine.datasets.names import listing
from assay_engine.datasets.table import Table
from assay_engine.errors import InputError, check_limit
from assay_engine.fairness.model_inputs import Input, Values, match_inputs
from assay_engine.fairness.model_text import PASSES_VALUES_ON
from assay_engine.fairness.outcomes import ModelOutput
from assay_engine.fairness.shares import Floats, Mask
from assay_engine.job import InputFile
from assay_engine.networks.onnx_file import listed_in_metadata, open_session, read_model, run_session

BATCH_ROWS = 2**13
HANDLES_MISSING = {"Imputer", "IsNaN", "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}


@dataclass(frozen=True)
class TableModel:
    proto: onnx.ModelProto
    session: onnxruntime.InferenceSession
    inputs: list[Input]
    class_lists: list[list[str]]
    """What, in the graph, may name the columns of its scores, the most trusted first."""
    classes: list[str]
    """What the user calls them, if anything."""
    threshold: float | None
    limits: Limits

    @property
    def columns(self) -> list[str]:
        return [column for each in self.inputs for column in each.columns]

    @property
    def is_network(self) -> bool:
        """Whether it is worth importing torch to look for a bound."""
        one_matrix = len(self.inputs) == 1 and self.inputs[0].dtype.kind == "f"
        return one_matrix and any(
            node.op_type in ("Gemm", "MatMul", "Conv") for node in self.proto.graph.node
        )

    @property
    def last_operator(self) -> str:
        """The one that makes the last output's values, but for a constant added to them."""
        makers = {name: node for node in self.proto.graph.node for name in node.output}
        constants = {tensor.name for tensor in self.proto.graph.initializer}
        node = makers.get(self.proto.graph.output[-1].name)
        while node is not None and (
            node.op_type in PASSES_VALUES_ON or (node.op_type == "Add" and node.input[1] in constants)
        ):
            node = makers.get(node.input[0])
        return "" if node is None else str(node.op_type)

    def predict(self, values: Values, progress: Callable[[float], None] = lambda share: None) -> ModelOutput:
        labels, raw = self._run(values, progress)
        missing = self._unanswerable(values)
        scores = None
        if raw is not None:
            check_limit(self.limits, "classes", raw.shape[1], "outputs of the model")
            scores = raw.astype(np.float64)
            scores = scores if labels is not None else self._probabilities(scores)
            missing |= ~np.isfinite(scores).all(1)
            scores[missing] = np.nan
        output = (
            self._likeliest(scores, missing) if labels is None else self._labelled(labels, scores, missing)
        )
        if output.scores is not None and raw is not None and raw.dtype == np.float32:
            self._round_to_threshold(output.scores)
        return output

    def _likeliest(self, scores: Floats | None, missing: Mask) -> ModelOutput:
        if scores is None or scores.shape[1] == 1:
            return ModelOutput(None, scores)
        names = self.classes or _numbered(scores.shape[1])
        if len(names) != scores.shape[1]:
            raise InputError(
                f"The model scores {scores.shape[1]} classes, but the classes are {listing(names)}."
            )
        return ModelOutput(_categories(scores.argmax(1), names, missing), scores)

    def _round_to_threshold(self, scores: Floats) -> None:
        if self.threshold is None:
            return
        votes = any(
            node.op_type == "TreeEnsembleClassifier"
            and all(each.s == b"NONE" for each in node.attribute if each.name == "post_transform")
            for node in self.proto.graph.node
        )
        near = np.isclose(scores, self.threshold, rtol=VOTE_ROUNDING if votes else SCORE_ROUNDING, atol=0)
        scores[near] = self.threshold

    def _run(
        self, values: Values, progress: Callable[[float], None]
    ) -> tuple[NDArray[Any] | None, NDArray[Any] | None]:
        """The first output that holds classes, [rows], and the last that holds scores, [rows, columns]."""
        rows = len(values[self.columns[0]])
        step = next((each.batch for each in self.inputs if each.batch), BATCH_ROWS)
        batches = []
        for start in range(0, rows, step):
            feed = {each.name: each.feed(values, slice(start, start + step)) for each in self.inputs}
            fed = len(feed[self.inputs[0].name])
            outputs = run_session(self.session, None, feed)
            if not all(
                isinstance(output, np.ndarray) and output.size and output.size % fed == 0
                for output in outputs
            ):
                raise InputError("The model does not give one class, or one set of scores, for each row.")
            batches.append([output.reshape(fed, -1)[: rows - start] for output in outputs])
            progress(start / rows)
        outputs = [np.concatenate(parts) for parts in zip(*batches, strict=True)]
        labels = [output[:, 0] for output in outputs if output.dtype.kind != "f" and output.shape[1] == 1]
        scores = [output for output in outputs if output.dtype.kind == "f"]
        if not labels and len(scores) != 1:
            raise InputError(
                "The model must give a class for each row, or have exactly one output of scores."
            )
        return labels[0] if labels else None, scores[-1] if scores else None

    def _unanswerable(self, values: Values) -> Mask:
        """Rows with a missing number that the model has no way to take. It would still answer something."""
        copes = any(node.op_type in HANDLES_MISSING for node in self.proto.graph.node)
        missing = np.zeros(len(values[self.columns[0]]), bool)
        for each in self.inputs:
            if each.dtype.kind in "biu" or (each.dtype.kind == "f" and not copes):
                for column in each.columns:
                    missing |= np.isnan(values[column])
        return missing

    def _probabilities(self, scores: Floats) -> Floats:
        """Several outputs are logits, unless they are probabilities already. So is a lone one, if it
        is known to tell two classes apart; otherwise it is a score for a threshold."""
        finite = scores[np.isfinite(scores).all(1)]
        ending = self.last_operator
        # A linear layer's logits may all lie in [0, 1] by chance.
        bounded = ending not in ("Gemm", "MatMul") and ((finite >= 0) & (finite <= 1)).all()
        if scores.shape[1] == 1:
            if ending != "Sigmoid" and not self.classes:
                return scores
            second = scores if bounded else expit(scores)
            return np.hstack([1 - second, second])
        if ending == "Sigmoid" or (bounded and np.allclose(finite.sum(1), 1, atol=1e-2)):
            return scores
        with np.errstate(invalid="ignore"):
            return softmax(scores, axis=1)

    def _labelled(self, labels: NDArray[Any], scores: Floats | None, missing: Mask) -> ModelOutput:
        seen, codes = np.unique(
            labels.astype(str) if labels.dtype.kind == "O" else labels, return_inverse=True
        )
        found = [str(label) for label in seen.tolist()]
        width = None if scores is None or scores.shape[1] == 1 else scores.shape[1]
        for names in (*self.class_lists, self.classes, _numbered(width or len(self.classes))):
            if set(found) <= set(names) and width in (None, len(names)):
                recode = np.array([names.index(label) for label in found])
                renamed = names == _numbered(len(self.classes)) and set(names) != set(self.classes)
                prediction = _categories(recode[codes], self.classes if renamed else names, missing)
                if scores is not None and len(names) == 2:
                    scores = _as_margins(scores, prediction.codes)
                return ModelOutput(prediction, scores if width or len(names) == 2 else None)
        return ModelOutput(_categories(codes, found, missing), None)


def _as_margins(scores: Floats, predicted: NDArray[Any]) -> Floats | None:
    """Two classes' scores, [rows, 2]. An SVM gives one margin, or ± it in either order: its decisions
    show which sign is whose. A lone score that is no margin is of no use."""
    margin = scores[:, -1]
    if scores.shape[1] == 1 or np.array_equal(scores[:, 0], -margin, equal_nan=True):
        clear = np.abs(margin) > 0
        for second in (margin, -margin):
            if ((second > 0) == (predicted == 1))[clear].all():
                return np.stack([-second, second], axis=1)
    return scores if scores.shape[1] == 2 else None


def _numbered(classes: int) -> list[str]:
    return list(map(str, range(classes)))


def _categories(codes: NDArray[Any], names: Sequence[str], missing: Mask) -> Categories:
    return Categories("the model's output", np.where(missing, -1, codes).astype(np.int32), tuple(names))


def load_table_model(file: InputFile, table: Table, options: FairnessOptions, limits: Limits) -> TableModel:
    proto = read_model(file, limits)
    class_lists = _class_lists(proto)
    _remove_zip_maps(proto)
    features = options.features or list(listed_in_metadata(proto, "features") or ())
    inputs = match_inputs(proto, table, options.model_copy(update={"features": features}))
    classes = options.classes or list(listed_in_metadata(proto, "classes") or ())
    session = open_session(proto, optimise=True)
    return TableModel(proto, session, inputs, class_lists, classes, options.threshold, limits)


def _class_lists(proto: onnx.ModelProto) -> list[list[str]]:
    """The class names in the graph, from its end backwards: an ensemble's members may number theirs."""
    weights = {tensor.name: tensor for tensor in proto.graph.initializer}
    lists: list[Sequence[Any]] = []
    for node in reversed(proto.graph.node):
        lists += [
            attribute.strings or attribute.ints
            for attribute in node.attribute
            if attribute.name.startswith("classlabels_")
        ]
        if (
            node.op_type == "ArrayFeatureExtractor"
            and "classes" in node.input[0]
            and node.input[0] in weights
        ):
            lists.append(onnx.numpy_helper.to_array(weights[node.input[0]]).ravel().tolist())
    return [
        [name.decode(errors="replace") if isinstance(name, bytes) else str(name) for name in names]
        for names in lists
        if names
    ]


def _remove_zip_maps(proto: onnx.ModelProto) -> None:
    """skl2onnx turns each row's probabilities into a dict by default, which costs more than the model."""
    outputs = {output.name: output for output in proto.graph.output}
    for node in proto.graph.node:
        if node.op_type == "ZipMap" and node.output[0] in outputs:
            outputs[node.output[0]].CopyFrom(
                onnx.helper.make_tensor_value_info(node.input[0], onnx.TensorProto.FLOAT, None)
            )
            proto.graph.node.remove(node)
            return
