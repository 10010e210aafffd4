"""The model as an ONNX file that takes the raw columns, one named input each, as skl2onnx's do."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from assay.schemas.fair_training import ModelInput
from assay_engine.stats import Floats
from assay_engine.training.fair.model import Model
from assay_engine.training.fair.terms import Categorical, Linear, PiecewiseLinear, Term

# Old enough for every runtime of the last few years.
IR_VERSION, OPSET, ML_OPSET = 8, 17, 2


class _Graph:
    def __init__(self, columns: list[str]) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []
        self._taken = set(columns)

    def name(self, preferred: str) -> str:
        """A name that no other tensor has. The inputs keep the user's column names."""
        while preferred in self._taken:
            preferred += "_"
        self._taken.add(preferred)
        return preferred

    def constant(self, array: NDArray[Any]) -> str:
        array = array.astype(np.float32) if array.dtype.kind == "f" else array
        self.weights.append(numpy_helper.from_array(array, self.name(f"constant_{len(self.weights)}")))
        return self.weights[-1].name

    def add(self, operator: str, *inputs: str | NDArray[Any], output: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = self.name(output or f"{operator}_{len(self.nodes)}")
        self.nodes.append(helper.make_node(operator, names, [output], **attributes))
        return output


def model_inputs(model: Model) -> list[ModelInput]:
    return [
        ModelInput(
            name=term.column,
            type="text" if _is_text(term) else "number",
            shape=list(term.shape) if isinstance(term, Linear) else [1],
        )
        for term in model.terms
    ]


def write_onnx(model: Model, path: Path) -> None:
    """Outputs are `label` (rows,) and `probabilities` (rows, classes). The label is the likeliest class."""
    graph = _Graph([term.column for term in model.terms])
    *parts, constant = np.split(model.coefficients, np.cumsum([term.width for term in model.terms]))
    scores = [_score(graph, term, part) for term, part in zip(model.terms, parts, strict=True)]
    logits = graph.add("Sum", *scores, constant)
    whole = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name, re.ASCII) for name in model.classes)
    classes = np.array(model.classes).astype(np.int64) if whole else np.array(model.classes, object)
    label = graph.add("Gather", classes, graph.add("ArgMax", logits, axis=1, keepdims=0), output="label")
    probabilities = graph.add("Softmax", logits, axis=1, output="probabilities")
    inputs = [
        helper.make_tensor_value_info(
            each.name, TensorProto.STRING if each.type == "text" else TensorProto.FLOAT, ["rows", *each.shape]
        )
        for each in model_inputs(model)
    ]
    outputs = [
        helper.make_tensor_value_info(label, TensorProto.INT64 if whole else TensorProto.STRING, ["rows"]),
        helper.make_tensor_value_info(probabilities, TensorProto.FLOAT, ["rows", len(classes)]),
    ]
    proto = helper.make_model(
        helper.make_graph(graph.nodes, "fair", inputs, outputs, graph.weights),
        ir_version=IR_VERSION,
        opset_imports=[helper.make_opsetid("", OPSET), helper.make_opsetid("ai.onnx.ml", ML_OPSET)],
        producer_name="assay",
    )
    helper.set_model_props(
        proto, {"classes": json.dumps(list(model.classes)), "units": json.dumps(model.units)}
    )
    path.write_bytes(proto.SerializeToString())


def _is_text(term: Term) -> bool:
    return isinstance(term, Categorical) and term.is_text


def _score(graph: _Graph, term: Term, coefficients: Floats) -> str:
    if isinstance(term, Linear):
        centred = graph.add("Sub", graph.add("Flatten", term.column, axis=1), term.centre)
        return graph.add("MatMul", centred, term.axes @ coefficients)
    return (
        _ramps(graph, term, coefficients)
        if isinstance(term, PiecewiseLinear)
        else _levels(graph, term, coefficients)
    )


def _ramps(graph: _Graph, term: PiecewiseLinear, coefficients: Floats) -> str:
    missing = graph.add("IsNaN", term.column)
    filled = graph.add("Where", missing, np.array(term.fill), term.column)
    scaled = graph.add("Div", graph.add("Sub", filled, term.knots[:-1]), np.diff(term.knots))
    ramps = graph.add("Clip", scaled, np.array(0.0), np.array(1.0))
    basis = graph.add("Concat", ramps, graph.add("Cast", missing, to=TensorProto.FLOAT), axis=1)
    return graph.add("MatMul", basis, coefficients)


def _levels(graph: _Graph, term: Categorical, coefficients: Floats) -> str:
    other = term.width - 1
    # LabelEncoder needs a key, and the empty text stands for a missing value anyway.
    keys: dict[Any, int] = dict(term.keys) or {"": other}
    listed: dict[str, Any] = {"keys_strings" if term.is_text else "keys_floats": list(keys)}
    levels = graph.add(
        "LabelEncoder",
        term.column,
        domain="ai.onnx.ml",
        values_int64s=list(keys.values()),
        default_int64=other,
        **listed,
    )
    return graph.add("Flatten", graph.add("Gather", coefficients, levels), axis=1)
