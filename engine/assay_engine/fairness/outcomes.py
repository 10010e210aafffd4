"""Labels, predictions and scores on one list of classes. What is left open is asked, not guessed."""

import re
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from assay.schemas.fairness import FairnessOptions
from assay.schemas.limits import Limits
from assay_engine.datasets.categories import Categories, value_key
from assay_engine.datasets.names import listing, quoted
from assay_engine.datasets.table import Table
from assay_engine.errors import InputError, check_limit
from assay_engine.fairness.columns import few_categories, read_design, without_placeholders
from assay_engine.fairness.shares import Codes, Design, Floats

TRUTH = {"0": 0, "false": 0, "1": 1, "true": 1}
ASK_THRESHOLD = "If these are scores, give the column as --score, with a --threshold."


@dataclass(frozen=True)
class ModelOutput:
    prediction: Categories | None
    """None for a model with one score and no decision."""
    scores: Floats | None
    """[rows, classes] in the order of the prediction's labels, or [rows, 1]."""


@dataclass(frozen=True)
class Outcomes:
    """Arrays are [rows]. Codes index `classes`, with -1 for missing."""

    classes: tuple[str, ...]
    positive: int | None
    """None where each class is audited."""
    labelled: bool
    label: Codes
    prediction: Codes
    favourable: int | None = None
    score: Floats | None = None
    positive_output: int | None = None
    """Which of a model's classes is the positive one."""
    design: Design = field(default_factory=Design)
    notes: tuple[str, ...] = ()

    @property
    def positive_name(self) -> str | None:
        return None if self.positive is None else self.classes[self.positive]

    @property
    def negative_name(self) -> str:
        binary = self.positive is not None and len(self.classes) == 2
        return self.classes[self.positive == 0] if binary else f"not {self.positive_name}"


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    positive: int | None
    label_class: list[int]
    prediction_class: list[int]
    """The class of each value of the two columns."""
    notes: tuple[str, ...] = ()
    bridged: bool = False
    """Whether 1 in one column was taken for the positive name in the other."""


def read_outcomes(
    table: Table, options: FairnessOptions, limits: Limits, output: ModelOutput | None
) -> Outcomes:
    label, prediction = _read_columns(table, options, limits, output)
    label_values = label.labels if label else ()
    classes = _settle_classes(label_values, prediction.labels if prediction else (), options)
    positive = classes.positive
    column = classes.prediction_class.index(positive) if positive in classes.prediction_class else None
    score = table.numbers(options.score) if options.score else None
    if output and output.scores is not None and (column is not None or prediction is None):
        score = output.scores[:, column or 0].astype(np.float64)
    outcomes = Outcomes(
        classes=classes.names,
        positive=positive,
        labelled=label is not None,
        label=_recode(label, classes.label_class, table.rows),
        prediction=_recode(prediction, classes.prediction_class, table.rows),
        score=score,
        positive_output=column,
        design=read_design(table, options),
        notes=classes.notes,
    )
    if options.threshold is not None:
        outcomes = _thresholded(outcomes, options.threshold)
    elif prediction is None:
        raise InputError(
            "The model gives one score and no decision. Give a --threshold: 0 for a logit, or 0.5 for a "
            "probability."
        )
    if outcomes.prediction.max() < 0:
        raise InputError("No row has a prediction.")
    if classes.bridged:
        _check_direction(outcomes)
    if options.favourable is None:
        return outcomes
    return replace(outcomes, favourable=_find_favourable(options.favourable, outcomes, classes, prediction))


def _read_columns(
    table: Table, options: FairnessOptions, limits: Limits, output: ModelOutput | None
) -> tuple[Categories | None, Categories | None]:
    def check(advice: str, column: Categories) -> None:
        if fraction := next(
            (text for text in column.labels if re.fullmatch(r"[+-]?\d*[.,]\d*[1-9]\d*(e.*)?|\d+e-\d+", text)),
            None,
        ):
            raise InputError(f"Column {quoted(column.column)} holds {fraction}, which is no class. {advice}")
        check_limit(limits, "classes", len(column.labels), f"classes in column {quoted(column.column)}")

    label = None
    prediction = output.prediction if output else None
    if options.label:
        label = few_categories(table, options.label, partial(check, "The audit is for classifiers."))
    if options.prediction:
        prediction = few_categories(table, options.prediction, partial(check, ASK_THRESHOLD))
    meant = {value_key(value) for value in (options.positive, options.favourable, *options.classes) if value}
    if output and prediction:
        meant |= set(map(value_key, prediction.labels))
    # Python writes a missing value as None, but None is also a common class: one that both columns have.
    if all(column.index("none") is not None for column in (label, prediction) if column):
        meant.add("none")
    label, prediction = (column and without_placeholders(column, meant) for column in (label, prediction))
    for column in (label, prediction):
        if column and not column.labels:
            raise InputError(f"Column {quoted(column.column)} is empty.")
    return label, prediction


def _truths(values: tuple[str, ...]) -> list[int] | None:
    """Each value as 0 or 1, if all are such."""
    truths = [TRUTH.get(value_key(value), -1) for value in values]
    return None if -1 in truths else truths


def _index(value: str, names: tuple[str, ...]) -> int | None:
    return Categories("", np.empty(0, np.int32), names).index(value)


def _find(value: str, names: tuple[str, ...], option: str) -> int:
    index = _index(value, names)
    if index is None:
        raise InputError(f"{option} {quoted(value)} is none of the classes, which are {listing(names)}.")
    return index


def _settle_classes(
    labels: tuple[str, ...], predictions: tuple[str, ...], options: FairnessOptions
) -> Classes:
    label_truths, prediction_truths = _truths(labels), _truths(predictions)
    if not labels and not predictions and options.positive and not _truths((options.positive,)):
        return Classes((f"not {options.positive}", options.positive), 1, [], [])
    if label_truths is not None and prediction_truths is not None:
        words = any(value_key(value) in ("true", "false") for value in labels or predictions)
        names = ("false", "true") if words else ("0", "1")
        return Classes(
            names, _find(options.positive or "1", names, "--positive"), label_truths, prediction_truths
        )

    position: dict[str, int] = {}
    for value in (*labels, *predictions):
        position.setdefault(value_key(value), len(position))
    label_class, prediction_class = (
        [position[value_key(value)] for value in own] for own in (labels, predictions)
    )
    strangers = tuple(
        value for value, index in zip(predictions, prediction_class, strict=True) if index >= len(labels)
    )
    if labels and predictions and len(strangers) == len(predictions):
        if label_truths or prediction_truths:
            return _bridge(labels, predictions, options)
        if len(position) > 2:
            raise _mismatch(labels, predictions)
    classes = Classes((*labels, *strangers), None, label_class, prediction_class)
    if labels and strangers and len(position) > 2:
        # Two labels, and predictions that stray from them, more likely mean two codings than a third class.
        if len(labels) <= 2 and (len(strangers) > 1 or options.positive or prediction_truths):
            raise _mismatch(labels, predictions)
        classes = replace(classes, notes=(f"No label has the predicted class {listing(strangers)}.",))
    return _choose_positive(classes, options)


def _choose_positive(classes: Classes, options: FairnessOptions) -> Classes:
    names = classes.names
    if options.positive is None:
        if len(names) <= 2 or options.threshold is not None:
            raise InputError(
                f"Which class is the positive one? Give --positive: the classes are {listing(names)}."
            )
        return classes
    positive = _find(options.positive, names, "--positive")
    if len(names) == 1:
        return replace(classes, names=(*names, f"not {names[0]}"), positive=positive)
    if len(names) == 2:
        return replace(classes, positive=positive)
    note = f"Of {len(names)} classes, only {quoted(names[positive])} is audited, against all the others."
    return replace(classes, positive=positive, notes=(*classes.notes, note))


def _bridge(labels: tuple[str, ...], predictions: tuple[str, ...], options: FairnessOptions) -> Classes:
    """One column is 0 and 1, and the other has two names: 1 stands for the name given as positive."""
    coded_labels = _truths(labels) is not None
    named, coded = (predictions, labels) if coded_labels else (labels, predictions)
    if len(named) > 2:
        raise _mismatch(labels, predictions)
    own = _choose_positive(Classes(named, None, [], []), options)
    assert own.positive is not None
    coded_class = [own.positive if truth else 1 - own.positive for truth in _truths(coded) or []]
    named_class = list(range(len(named)))
    kind = "label" if coded_labels else "prediction"
    note = f"A {kind} of 1 or true is read as {quoted(own.names[own.positive])}."
    label_class, prediction_class = (coded_class, named_class) if coded_labels else (named_class, coded_class)
    return Classes(own.names, own.positive, label_class, prediction_class, (note,), bridged=True)


def _check_direction(outcomes: Outcomes) -> None:
    """Refuse a reading under which predictions run against labels by three standard errors."""
    both = (outcomes.label >= 0) & (outcomes.prediction >= 0)
    label, prediction = outcomes.label[both], outcomes.prediction[both]
    varied = label.size and label.std() and prediction.std()
    if varied and np.corrcoef(label, prediction)[0, 1] * np.sqrt(label.size) < -3:
        raise InputError(
            f"If 1 stood for {quoted(str(outcomes.positive_name))}, the predictions would be worse than "
            f"chance. If it stands for {quoted(outcomes.negative_name)}, give that as --positive; or write "
            "labels and predictions with the same classes."
        )


def _mismatch(labels: tuple[str, ...], predictions: tuple[str, ...]) -> InputError:
    return InputError(
        f"The labels are {listing(labels)}, but the predictions are {listing(predictions)}. Write both "
        f"with the same classes; --classes names a model's outputs. {ASK_THRESHOLD}"
    )


def _recode(column: Categories | None, classes: list[int], rows: int) -> Codes:
    if column is None:
        return np.full(rows, -1, np.int8)
    if classes == list(range(len(classes))):
        return column.codes
    return np.array([*classes, -1], np.int32)[column.codes]


def _thresholded(outcomes: Outcomes, threshold: float) -> Outcomes:
    """A score decides between the positive class and the rest, which become one class."""
    if outcomes.score is None or outcomes.positive is None:
        raise InputError("--threshold needs a score, and the model gives none for the positive class.")
    selected, missing = outcomes.score >= threshold, np.isnan(outcomes.score)
    if len(outcomes.classes) > 2:
        label = np.where(outcomes.label < 0, np.int8(-1), outcomes.label == outcomes.positive)
        classes = (outcomes.negative_name, outcomes.classes[outcomes.positive])
        outcomes = replace(outcomes, classes=classes, positive=1, label=label)
    return replace(outcomes, prediction=np.where(missing, np.int8(-1), selected == outcomes.positive))


def _find_favourable(value: str, outcomes: Outcomes, classes: Classes, prediction: Categories | None) -> int:
    """As a class, or as the prediction column spells it."""
    index = prediction.index(value) if prediction and outcomes.classes == classes.names else None
    if index is not None and _index(value, outcomes.classes) is None:
        return classes.prediction_class[index]
    return _find(value, outcomes.classes, "--favourable")
