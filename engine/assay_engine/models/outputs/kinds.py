"""Whether scores are probabilities or logits. It needs only NumPy, so the client's predictions use it too.

The kind follows from the span of values that the model's last operators allow, never from the values seen.
"""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from assay.schemas.model_reading import SingleOutput
from assay_engine.errors import InputError

Span = tuple[float, float]
ScoreKind = Literal["logit", "probability", "share", "raw"]
"""Shares, such as percentages or votes, have a constant sum. Raw scores are taken on their own scale."""

ANY: Span = (-math.inf, math.inf)
UNIT: Span = (0, 1)
# A probability may pass 0 or 1 by this much, in the rounding of its constants.
SPAN_ROUNDING = 1e-6
# How far from 1 the sum of a row's probabilities may be, which allows for float16.
SUM_ROUNDING = 2e-3


class UnknownKindError(InputError):
    """The model does not show whether its single output is a logit or a probability."""


def is_probability(span: Span) -> bool:
    return span[0] >= -SPAN_ROUNDING and span[1] <= 1 + SPAN_ROUNDING


def single_kind(span: Span, stated: SingleOutput | None, *, rectified: bool = False) -> SingleOutput:
    """A linear layer may be fitted to a logit or to a probability, so only the user can say which.

    A `rectified` output is that of a ReLU, which is above 0 just where its logit is.
    """
    low, high = span
    possible: list[SingleOutput] = []
    if is_probability(span):
        possible = ["probability"]
    else:
        if (low < 0 or rectified) and high > 0:
            possible.append("logit")
        if (-SPAN_ROUNDING <= low < 0.5 or low == -math.inf) and (0.5 < high <= 1 or high == math.inf):
            possible.append("probability")
    between = f"The model has one output, which lies between {round(low, 6):g} and {round(high, 6):g}"
    if not possible:
        raise InputError(
            f"{between}, so it is neither a logit nor a probability. Export it with one of those, or with "
            "a score for each class."
        )
    if stated and stated not in possible:
        raise InputError(f"{between}, so it is no {stated}. Give --single-output {possible[0]}.")
    if not stated and (len(possible) > 1 or (possible == ["probability"] and not is_probability(span))):
        raise UnknownKindError(
            "The model has one output, and does not show whether that is a logit (class 1 above 0) or a "
            "probability (class 1 above 0.5). Give --single-output logit or --single-output probability."
        )
    return stated or possible[0]


def lone_score_kind(
    span: Span,
    stated: SingleOutput | None,
    *,
    decides: bool,
    named: bool,
    linear: bool,
    rectified: bool = False,
) -> SingleOutput | None:
    """For a fairness audit, in which a threshold can take a single score on its own scale: then None.

    It `decides` if there is neither a label nor a threshold. To have `named` the two classes of a `linear`
    last layer is to say that it gives their logit.
    """
    if stated or decides or named or is_probability(span):
        implied: SingleOutput | None = "logit" if named and linear and not is_probability(span) else None
        return single_kind(span, stated or implied, rectified=rectified)
    return None


def several_kind(span: Span, sample: NDArray[Any], *, linear: bool) -> ScoreKind | None:
    """For a score a class, with a `sample` [rows, classes] of them. None where the model does not show it.

    They are `linear` if a linear layer gives them, however rescaled. Ensembles divide their votes in too
    many ways to list, so shares of a whole are known by their sum.
    """
    if is_probability(span):
        return "probability"
    finite = sample[np.isfinite(sample).all(axis=1)].astype(np.float64)
    sums = finite.sum(axis=1)

    def is_always(values: NDArray[Any], total: float) -> bool:
        return len(values) > 0 and np.allclose(values, total, rtol=SUM_ROUNDING, atol=0)

    whole = is_always(sums, 1) or is_always(sums, 100)
    if linear:
        # Least squares on one-hot labels gives scores that sum to 1.
        return None if whole else "logit"
    if len(finite) and (finite >= 0).all():
        if is_always(sums, 1):
            return "probability"
        if whole or (len(np.unique(finite, axis=0)) > 1 and is_always(sums, sums[0])):
            return "share"
    logarithms = is_always(np.exp(np.logaddexp.reduce(finite, axis=1).clip(max=1)), 1)
    return "logit" if logarithms else None


def kind_for_threshold(
    shown: ScoreKind | None, threshold: float | None, stated: SingleOutput | None
) -> ScoreKind:
    """How to take a score a class, of the kind that the model has `shown`, in a fairness audit."""
    if shown not in (None, "share"):
        return shown
    if shown is None and stated:
        return stated
    if threshold is None:
        return shown or "raw"
    if not 0 <= threshold <= 1:
        return "raw"
    if shown is None:
        raise InputError(
            "The model does not show whether its class scores are logits, so --threshold could mean two "
            "things. Give --single-output logit to apply it to their softmax, or --single-output probability "
            "to apply it to the scores as they are."
        )
    if threshold == 1:
        raise InputError(
            "The model's class scores are shares, such as percentages or votes, so a threshold of 1 could be "
            "the whole or one part. Give a --threshold below 1 for a probability, or above 1 for a score."
        )
    return shown


def class_probabilities(scores: NDArray[Any], kind: ScoreKind) -> NDArray[np.float64]:
    """[rows, classes]. A single score, [rows, 1], is that of the second of two. Raw scores are kept."""
    scores = scores.astype(np.float64)
    if kind == "raw":
        return scores
    if scores.shape[1] == 1:
        scores = np.hstack([1 - scores if kind == "probability" else np.zeros_like(scores), scores])
    if kind == "probability":
        return scores
    with np.errstate(invalid="ignore"):
        odds = scores if kind == "share" else np.exp(scores - scores.max(axis=1, keepdims=True))
        return np.asarray(odds / odds.sum(axis=1, keepdims=True))
