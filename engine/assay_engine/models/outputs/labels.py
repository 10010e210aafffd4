"""How a file makes its own label.

A choice is a node that turns scores into one of a few values: an ArgMax, a comparison, a classifier. Whatever
follows the choices is not interpreted. It is run on every value that they can take, which gives its table.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import onnx

from assay_engine.models.outputs.graph import (
    CLASSIFIERS,
    LEARNED,
    MOST_STEPS,
    RESHAPES,
    SELECTIONS,
    Array,
    Graph,
    attribute,
)
from assay_engine.models.outputs.heads import Head, head_of_largest, head_of_threshold, raw_scores
from assay_engine.models.outputs.kinds import is_probability
from assay_engine.models.outputs.output_range import span

COMPARISONS = ("Greater", "GreaterOrEqual", "Less", "LessOrEqual")
RANKINGS = ("ArgMax", "ArgMin", "TopK")
STEPS = ("Round", "Floor", "Ceil", "Sign", "Binarizer", "Hardmax", "OneHot")
# Each value that these give comes from one value of each operand.
RECODINGS = (
    *RESHAPES, *SELECTIONS, *COMPARISONS, "Cast", "CastLike", "Not", "And", "Or", "Xor", "Where", "Equal",
    "Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Min", "Max", "Clip", "Concat", "Expand", "LabelEncoder",
    "CategoryMapper",
)  # fmt: skip
# Of several choices together. Each costs a run of the nodes that follow them.
MOST_COMBINATIONS = 4096


@dataclass(frozen=True)
class Choice:
    tensor: str
    values: tuple[Any, ...]
    """What it holds for each of its classes, in the order of their scores."""
    head: Head | None
    """None for trees and kernel machines, which choose inside one node."""


@dataclass(frozen=True)
class Label:
    tensor: str
    """Of ranked classes, its first column is the label."""
    choices: tuple[Choice, ...] = ()
    table: tuple[Any, ...] = ()
    """The label for each combination of the choices' classes. Empty where it is made in another way."""


def is_discrete(graph: Graph, name: str) -> bool:
    """Whether it moves only in steps, as a label does even when it is cast to a float.

    Scores may be computed from steps too, such as votes or quantised activations. So several values a row
    count only if they are steps recoded, and one value only if no learned layer lies between.
    """
    name = (graph.column(name) or (name,))[0] if graph.is_float(name) else name
    is_single = graph.width(name) == 1

    @cache
    def check(name: str, steps: int) -> bool:
        op, operands = graph.op(name), graph.operands(name)
        if not op:
            return False
        if not graph.is_float(name) or op in STEPS:
            return True
        follows = op not in (*LEARNED, "DequantizeLinear") if is_single else op in RECODINGS
        return follows and steps > 0 and all(check(operand, steps - 1) for operand in operands)

    return not graph.is_float(name) or check(name, MOST_STEPS)


def read_label(graph: Graph, name: str) -> Label:
    choices = _choices_behind(graph, name)
    if not choices or (len(choices) > 1 and math.prod(len(it.values) for it in choices) > MOST_COMBINATIONS):
        return Label(name)
    ranked = any(graph.width(choice.tensor) > 1 for choice in choices)
    if ranked and not _follows_one_place(graph, name, choices):
        return Label(name)
    if graph.width(name) > 1 and not (ranked and graph.width(name) <= graph.width(choices[0].tensor)):
        return Label(name)
    combinations = list(itertools.product(*(choice.values for choice in choices)))
    cases = [
        {it.tensor: _forced(graph, it.tensor, value) for it, value in zip(choices, values, strict=True)}
        for values in combinations
    ]
    results = [result.reshape(graph.rows, -1)[:, 0].tolist() for result in graph.replay(name, cases)]
    table = {values: result[0] for values, result in zip(combinations, results, strict=True)}
    chosen = zip(*(graph.by_row(choice.tensor)[:, 0].tolist() for choice in choices), strict=True)
    # A NaN score leads to no value in the table.
    agrees = all(
        table.get(values, label) == label
        for values, label in zip(chosen, graph.by_row(name)[:, 0].tolist(), strict=True)
    )
    same_for_each_row = all(len(set(result)) == 1 for result in results)
    # Only the first place of a ranking was varied, so a label that did not move is read from another.
    if not agrees or not same_for_each_row or (ranked and len(set(table.values())) == 1):
        return Label(name)
    return Label(name, choices, tuple(table.values()))


def _forced(graph: Graph, name: str, value: Any) -> Array:
    held = np.zeros_like(graph.by_row(name))
    held[:, 0] = value
    return held.reshape(graph.value(name).shape)


def _follows_one_place(graph: Graph, name: str, choices: tuple[Choice, ...]) -> bool:
    """Whether no node between a ranking and the label joins two of its places."""
    while name != choices[0].tensor and len(operands := graph.operands(name)) == 1:
        name = operands[0]
    return len(choices) == 1 and name == choices[0].tensor


def _choices_behind(graph: Graph, name: str) -> tuple[Choice, ...] | None:
    """The choices through which alone it depends on the input, if there are such."""

    @cache
    def choice_at(name: str) -> Choice | None:
        return _choice(graph, name)

    @cache
    def behind(name: str, steps: int) -> frozenset[Choice] | None:
        if steps and graph.op(name) in RECODINGS:
            parts = [behind(operand, steps - 1) for operand in graph.operands(name)]
            if None not in parts:
                return frozenset(choice for part in parts for choice in part or ())
        choice = choice_at(name)
        return frozenset([choice]) if choice else None

    found = behind(name, MOST_STEPS)
    return None if found is None else tuple(sorted(found, key=lambda choice: choice.tensor))


def _choice(graph: Graph, name: str) -> Choice | None:
    node, op = graph.makers.get(name), graph.op(name)
    if node is None:
        return None
    if op in CLASSIFIERS and name == node.output[0]:
        values = listed_classes(node)
        raw = raw_scores(graph, name) if op == "LinearClassifier" else None
        return Choice(name, values, Head(raw, raw, len(values)) if raw else None) if values else None
    if op in RANKINGS and name == node.output[-1]:
        return _ranking(graph, node)
    if op not in (*COMPARISONS, "Round", "Binarizer") or graph.width(name) != 1:
        return None
    if not all(graph.is_float(each) and graph.width(each) == 1 for each in graph.operands(name)):
        return None
    if op in COMPARISONS:
        return _comparison(graph, node)
    if op == "Round" and not is_probability(span(graph, node.input[0])):
        return None
    level = 0.5 if op == "Round" else attribute(node, "threshold", 0.0)
    return Choice(name, (0, 1), head_of_threshold(graph, node.input[0], level))


def _ranking(graph: Graph, node: onnx.NodeProto) -> Choice | None:
    scores, name, is_top = node.input[0], node.output[-1], node.op_type == "TopK"
    if graph.operands(name) != [scores] or not graph.is_float(scores) or graph.width(scores) < 2:
        return None
    if not graph.spans_row(scores, attribute(node, "axis", -1 if is_top else 0)):
        return None
    if graph.width(name) > 1 and not attribute(node, "sorted", 1):
        return None
    head = head_of_largest(graph, scores, -1 if picks_smallest(node) else 1)
    return Choice(name, tuple(range(graph.width(scores))), head)


def picks_smallest(node: onnx.NodeProto) -> bool:
    return bool(node.op_type == "ArgMin" or not attribute(node, "largest", 1))


def _comparison(graph: Graph, node: onnx.NodeProto) -> Choice | None:
    name = node.output[0]
    larger, smaller = node.input if node.op_type.startswith("Greater") else node.input[::-1]
    inclusive = node.op_type.endswith("OrEqual")
    if larger in graph.varying and smaller in graph.varying:
        if graph.value(larger).shape != graph.value(smaller).shape:
            return None
        difference = graph.add("Sub", larger, smaller)
        return Choice(name, (False, True), Head(difference, difference, 1))
    rises = larger in graph.varying
    score, level = (larger, graph.scalar(smaller)) if rises else (smaller, graph.scalar(larger))
    if level is None or not math.isfinite(level):
        return None
    return Choice(name, (not rises, rises), head_of_threshold(graph, score, level, strict=rises != inclusive))


def listed_classes(node: onnx.NodeProto) -> tuple[Any, ...]:
    """Those of a classifier or a ZipMap."""
    for entry in node.attribute:
        if entry.name.startswith("classlabels_") and (entry.strings or entry.ints):
            return tuple(text.decode(errors="replace") for text in entry.strings) or tuple(entry.ints)
    return ()
