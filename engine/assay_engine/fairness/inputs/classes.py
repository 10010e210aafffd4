"""One list of classes for the values of the label and prediction columns."""

from dataclasses import dataclass, replace

import numpy as np

from assay.schemas.fairness import FairnessOptions
from assay_engine.data.names import listing, quoted
from assay_engine.data.table.categories import Categories, key_among, value_key
from assay_engine.errors import InputError

_TRUTH = {"0": 0, "false": 0, "1": 1, "true": 1}
ASK_THRESHOLD = "If these are scores, give the column as --score, with a --threshold."


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    positive: int | None
    label_class: list[int]
    prediction_class: list[int]
    """The class of each value of the two columns."""
    notes: tuple[str, ...] = ()
    only_predicted: tuple[str, ...] = ()
    """The classes that no label has."""
    two_codings: bool = False
    """Whether 1 in one column was taken for the positive name in the other."""


def truth_values(values: tuple[str, ...]) -> list[int] | None:
    """Each value as 0 or 1, if all are such."""
    truths = [_TRUTH.get(value_key(value), -1) for value in values]
    return None if -1 in truths else truths


def class_index(value: str, names: tuple[str, ...]) -> int | None:
    return Categories("", np.empty(0, np.int32), names).index(value)


def find_class(value: str, names: tuple[str, ...], option: str) -> int:
    index = class_index(value, names)
    if index is None:
        raise InputError(f"{option} {quoted(value)} is none of the classes, which are {listing(names)}.")
    return index


def read_classes(labels: tuple[str, ...], predictions: tuple[str, ...], options: FairnessOptions) -> Classes:
    label_truths, prediction_truths = truth_values(labels), truth_values(predictions)
    if not labels and not predictions and options.positive and not truth_values((options.positive,)):
        return Classes((f"not {options.positive}", options.positive), 1, [], [])
    if label_truths is not None and prediction_truths is not None:
        words = any(value_key(value) in ("true", "false") for value in labels or predictions)
        names = ("false", "true") if words else ("0", "1")
        return Classes(
            names, find_class(options.positive or "1", names, "--positive"), label_truths, prediction_truths
        )

    position: dict[str, int] = {}
    key = key_among(labels or predictions)
    for value in (*labels, *predictions):
        position.setdefault(key(value), len(position))
    label_class, prediction_class = ([position[key(value)] for value in own] for own in (labels, predictions))
    only_predicted = tuple(
        value for value, index in zip(predictions, prediction_class, strict=True) if index >= len(labels)
    )
    if labels and predictions and len(only_predicted) == len(predictions):
        coded = label_truths or prediction_truths
        if coded and len(position) > 2:
            return _match_codings(labels, predictions, options)
        if coded or len(position) > 2:
            raise _mismatch(labels, predictions)
    classes = Classes((*labels, *only_predicted), None, label_class, prediction_class)
    if labels and only_predicted and len(position) > 2:
        # Two labels, and other predictions than those, more likely mean two codings than a third class.
        if len(labels) <= 2 and (len(only_predicted) > 1 or options.positive or prediction_truths):
            raise _mismatch(labels, predictions)
        # So do classes that only the labels have, beside others that only the predictions have: 1, 2, 3
        # against 0, 1, 2.
        named = set(map(value_key, options.classes)).issuperset(map(value_key, only_predicted))
        if len(labels) > 2 and not set(prediction_class).issuperset(label_class) and not named:
            raise _mismatch(labels, predictions)
        classes = replace(classes, only_predicted=only_predicted)
    return _choose_positive(classes, options)


def _choose_positive(classes: Classes, options: FairnessOptions) -> Classes:
    names = classes.names
    if options.positive is None:
        if len(names) <= 2 or options.threshold is not None:
            raise InputError(
                f"Which class is the positive one? Give --positive: the classes are {listing(names)}."
            )
        return classes
    positive = find_class(options.positive, names, "--positive")
    if len(names) == 1:
        return replace(classes, names=(*names, f"not {names[0]}"), positive=positive)
    if len(names) == 2:
        return replace(classes, positive=positive)
    note = f"Of {len(names)} classes, {quoted(names[positive])} is audited against all the others together."
    return replace(classes, positive=positive, notes=(*classes.notes, note))


def _match_codings(
    labels: tuple[str, ...], predictions: tuple[str, ...], options: FairnessOptions
) -> Classes:
    """One column is 0 and 1, and the other has two names: 1 stands for the name given as positive."""
    coded_labels = truth_values(labels) is not None
    named, coded = (predictions, labels) if coded_labels else (labels, predictions)
    if len(named) > 2:
        raise _mismatch(labels, predictions)
    own = _choose_positive(Classes(named, None, [], []), options)
    assert own.positive is not None
    coded_class = [own.positive if truth else 1 - own.positive for truth in truth_values(coded) or []]
    named_class = list(range(len(named)))
    kind = "label" if coded_labels else "prediction"
    note = f"A {kind} of 1 or true is read as {quoted(own.names[own.positive])}."
    label_class, prediction_class = (coded_class, named_class) if coded_labels else (named_class, coded_class)
    return Classes(own.names, own.positive, label_class, prediction_class, (note,), two_codings=True)


def _mismatch(labels: tuple[str, ...], predictions: tuple[str, ...]) -> InputError:
    return InputError(
        f"The labels are {listing(labels)}, but the predictions are {listing(predictions)}. Write both "
        f"with the same classes, or name a model's outputs, in order, with --classes. {ASK_THRESHOLD}"
    )
