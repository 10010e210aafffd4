"""Accounts for every output of a file, by its structure and by running it. Names play no part."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from assay_engine.errors import InputError
from assay_engine.models.onnx_file import listed_in_metadata
from assay_engine.models.outputs.graph import CLASSIFIERS, Array, Graph, attribute
from assay_engine.models.outputs.heads import order_source
from assay_engine.models.outputs.labels import (
    RANKINGS,
    Choice,
    Label,
    is_discrete,
    listed_classes,
    picks_smallest,
    read_label,
)
from assay_engine.models.outputs.scores import candidate_scores, learned_layers, with_columns_joined
from assay_engine.models.outputs.summaries import favours_a_class, is_monotone_test, is_piecewise_constant

WHICH_OUTPUT = "Name the one that is acted on with --use-output."


@dataclass(frozen=True)
class Reading:
    """It has a label, scores or both."""

    graph: Graph
    label: Label | None
    """The file's own decision."""
    scores: str | None
    """A score for each class, or a single one that rises with the second of two."""
    classes: tuple[Any, ...]
    """Every value of the label, in the order of the scores. Empty where the file does not show them."""
    names: tuple[str, ...]
    """What the file calls the classes that it only numbers, if anything."""
    notes: tuple[str, ...] = ()
    """For a report on the label."""

    @property
    def listed(self) -> tuple[Any, ...]:
        """The `names` as values of the label, which may be numbers."""
        is_text = self.label is None or self.graph.value(self.label.tensor).dtype.kind == "O"
        if is_text:
            return self.names
        return tuple(map(int, self.names)) if all(re.fullmatch(r"-?\d+", it) for it in self.names) else ()


def read_outputs(proto: onnx.ModelProto, feed: Mapping[str, Array], rows: int) -> Reading:
    """`feed` is so many `rows` of input on which the file can be run."""
    graph = Graph(proto, feed, rows)
    given = [output.name for output in proto.graph.output]
    tensors = [graph.makers[name].input[0] if graph.op(name) == "ZipMap" else name for name in given]
    outputs = [name for name in dict.fromkeys(tensors) if name in graph.varying]
    if not outputs:
        raise InputError("The model's scores do not depend on its input. Export it again.")
    outputs = [name for name in outputs if graph.width(name)]
    if not outputs:
        raise InputError("The model does not give one class, or one set of scores, for each row.")

    discrete = [read_label(graph, name) for name in outputs if is_discrete(graph, name)]
    labels = [label for label in discrete if _is_label(graph, label, alone=len(outputs) == 1)]
    # A single label takes precedence over a ranking of classes.
    label = _one_label(graph, [it for it in labels if graph.width(it.tensor) == 1] or labels)
    steps = [it.tensor for it in discrete if it not in labels]
    if label is None and steps and (len(outputs) > 1 or not graph.is_float(steps[0])):
        raise InputError(
            f"The model's output {steps[0][:80]!r} moves in steps, as a decision does, but is not one class "
            "for each row. Export the model with one label, or name its class scores with --use-output."
        )
    numbers = [name for name in outputs if graph.is_float(name) and name not in (it.tensor for it in labels)]
    names = _listed_names(graph, label)
    continuous = [name for name in numbers if name not in steps]
    scores: str | None
    classes: tuple[Any, ...]
    notes: tuple[str, ...] = ()
    if label is None:
        scores, classes = _only_scores(candidate_scores(graph, numbers)), ()
    else:
        related = _from_same_layers(graph, label, continuous)
        found = candidate_scores(graph, related)
        _check_flag(graph, label, found, continuous)
        scores, classes = _scores_beside(graph, label, found)
        if continuous and not _is_highest_score(graph, label, scores, classes):
            notes = (
                f"The decision is the model's output {label.tensor[:80]!r}, which need not be its highest "
                "score. If another output is acted on, name it with --use-output.",
            )
    _check_unused(graph, continuous, label, scores)
    return Reading(graph, label, scores, classes, names, notes)


def keep_output(proto: onnx.ModelProto, name: str | None) -> None:
    """Removes all outputs but the one that the user names, if any."""
    if name is None:
        return
    names = [output.name for output in proto.graph.output]
    if name not in names:
        raise InputError(f"--use-output {name[:80]!r} is none of the model's outputs, {_listed(names)}.")
    place = names.index(name)
    del proto.graph.output[place + 1 :], proto.graph.output[:place]


def class_name(value: Any) -> str:
    """A label of floats names the same classes as one of integers."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _check_unused(graph: Graph, outputs: Sequence[str], label: Label | None, scores: str | None) -> None:
    """Asks before it ignores a single number that may be the decision."""
    for name in with_columns_joined(graph, outputs):
        if name == scores or graph.width(name) != 1:
            continue
        if scores and (graph.column(name) or (name,))[0] == graph.unwrapped(scores):
            continue
        if is_piecewise_constant(graph, name) or (
            scores and not label and favours_a_class(graph, name, scores)
        ):
            other = label.tensor if label else scores or ""
            raise InputError(
                f"The model's output {name[:80]!r} may be a decision, and may differ from that of "
                f"{other[:80]!r}. {WHICH_OUTPUT}"
            )


def _check_flag(graph: Graph, label: Label, scores: Sequence[str], outputs: Sequence[str]) -> None:
    """Asks before it takes a boolean for the decision, where it may only mark rows, as for review."""
    name = label.tensor
    while graph.op(name := graph.unwrapped(name)) == "Cast":
        name = graph.makers[name].input[0]
    if len(set(label.table)) != 2 and graph.value(name).dtype.kind != "b":
        return
    if len(label.choices) == 1:
        (choice,) = label.choices
        picks = graph.op(choice.tensor) in (*RANKINGS, *CLASSIFIERS)
        if picks or any(_direction(graph, choice, each) for each in scores):
            return
    if any(is_monotone_test(graph, label.tensor, each) for each in scores):
        return
    own = learned_layers(graph, label.tensor)
    if others := scores or [each for each in outputs if not learned_layers(graph, each) <= own]:
        raise InputError(
            f"The model's output {label.tensor[:80]!r} could be its decision or only a flag: it does not "
            f"rise or fall with a class's score in {_listed(others)}. {WHICH_OUTPUT}"
        )


def _is_highest_score(graph: Graph, label: Label, scores: str | None, classes: tuple[Any, ...]) -> bool:
    if scores is None or len(label.choices) != 1:
        return False
    (choice,) = label.choices
    if set(classes) == set(range(len(classes))) and list(classes) != sorted(classes):
        return False
    if graph.op(choice.tensor) in CLASSIFIERS:
        # An SVM's probabilities are fitted apart from its decision.
        return not attribute(graph.makers[choice.tensor], "prob_a")
    direction = _direction(graph, choice, scores)
    at_tie = choice.head is not None and choice.head.cut == 0
    return at_tie and (direction > 0 or (direction < 0 and len(classes) == 2))


def _is_label(graph: Graph, label: Label, *, alone: bool) -> bool:
    if graph.width(label.tensor) > 1 and not label.table:
        return False
    # A cast between floats is unwrapped, so one that is left is from integers.
    if not graph.is_float(label.tensor) or graph.op(graph.unwrapped(label.tensor)) == "Cast":
        return True
    # Alone, a rounded number or a choice among fractions is a score.
    if alone:
        return bool(label.table) and all(value.is_integer() for value in label.table)
    values = graph.value(label.tensor)
    return bool(label.table) or bool((values == values.round())[np.isfinite(values)].all())


def _one_label(graph: Graph, labels: Sequence[Label]) -> Label | None:
    """Several may state one decision, as a class's number and its name do."""
    if len(labels) < 2:
        return labels[0] if labels else None
    tables = {label.table for label in labels}
    decisions = {
        (
            tuple(_identity(graph, choice) for choice in label.choices) or graph.unwrapped(label.tensor),
            tuple(map(label.table.index, label.table)),
        )
        for label in labels
    }
    if len(decisions) > 1 or len(set(map(frozenset, tables))) < len(tables):
        raise InputError(
            f"The model gives {len(labels)} labels that may differ ({_listed([it.tensor for it in labels])})."
            f" {WHICH_OUTPUT}"
        )
    return max(labels, key=lambda label: label.table != tuple(range(len(label.table))))


def _identity(graph: Graph, choice: Choice) -> object:
    head = choice.head
    if head is None or head.logits not in graph.varying:
        return choice.tensor
    return head.logits, head.sign, head.cut, head.final_relu


def _only_scores(candidates: Sequence[str]) -> str:
    if not candidates:
        raise InputError(
            "The model gives its best scores but not their classes. Export it with a score for each class."
        )
    if len(candidates) > 1:
        raise InputError(
            f"The model has {len(candidates)} outputs that could be its class scores ({_listed(candidates)})."
            f" {WHICH_OUTPUT}"
        )
    return candidates[0]


def _from_same_layers(graph: Graph, label: Label, outputs: Sequence[str]) -> list[str]:
    own, layers = learned_layers(graph, label.tensor), {name: learned_layers(graph, name) for name in outputs}
    later = [name for name in outputs if own < layers[name]]
    if later and (not own or len(label.choices) != 1):
        # An id that is passed through, say, or a count of active units.
        raise InputError(
            f"The model's output {label.tensor[:80]!r} could be a label, but is not made from its scores "
            f"({_listed(later)}). {WHICH_OUTPUT}"
        )
    return [name for name in outputs if layers[name] == own]


def _scores_beside(graph: Graph, label: Label, found: Sequence[str]) -> tuple[str | None, tuple[Any, ...]]:
    """The scores that go with the label, if it is clear which and whose they are; and the classes."""
    classes = tuple(dict.fromkeys(label.table))
    if len(label.choices) != 1:
        return found[0] if len(found) == 1 else None, tuple(sorted(classes))
    if len(classes) < len(label.table):
        return None, tuple(sorted(classes))
    fitting = [name for name in found if max(graph.width(name), 2) == len(classes)]
    choice = label.choices[0]
    for name in fitting:
        direction = _direction(graph, choice, name)
        if direction > 0 or (direction < 0 and len(classes) == 2):
            return name, classes[::direction]
    # Calibrated probabilities, say, come from other numbers than the label, but list the same classes.
    head = choice.head
    in_order = head is None or (head.width > 1 and not picks_smallest(graph.makers[choice.tensor]))
    unrelated = [name for name in fitting if not _direction(graph, choice, name)]
    return unrelated[0] if in_order and len(unrelated) == 1 else None, classes


def _direction(graph: Graph, choice: Choice, scores: str) -> int:
    """1 if the choice's classes are in the order of these scores, -1 if against it, and 0 if unrelated."""
    head = choice.head
    if head is None or head.scores not in graph.varying:
        return 0
    node = graph.makers[choice.tensor]
    source, sign = order_source(graph, scores)
    own, own_sign = order_source(graph, head.scores)
    if graph.width(head.scores) > 1:
        own_sign *= -1 if picks_smallest(node) else 1
    elif own != source and (column := graph.column(own)) and graph.width(column[0]) == 2:
        own, inner_sign = order_source(graph, column[0])
        own_sign *= inner_sign * (1 if column[1] else -1)
    return sign * own_sign if own == source else 0


def _listed_names(graph: Graph, label: Label | None) -> tuple[str, ...]:
    listed = listed_in_metadata(graph.proto, "classes") or ()
    if label and label.table:
        values = set(label.table)
        numbered = values == set(range(len(listed)))
        return listed if numbered and set(listed) != set(map(class_name, values)) else ()
    if listed:
        return listed
    # From the end backwards: an ensemble's members may only number theirs.
    lists = filter(None, map(listed_classes, reversed(graph.proto.graph.node)))
    return tuple(map(class_name, next(lists, ())))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:80]) for name in names[:20])
