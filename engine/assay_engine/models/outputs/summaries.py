"""Whether a single number beside the scores only summarises them, or may be a decision of its own.

Continuous operators can make a label, as Clip(1e9·(p − 0.8), 0, 1) does, so structure does not settle it.
The operators after the last learned layer are run on random logits instead.
"""

import numpy as np

from assay_engine.models.outputs.graph import LEARNED, Array, Graph
from assay_engine.models.outputs.heads import order_source
from assay_engine.models.outputs.kinds import is_probability
from assay_engine.models.outputs.output_range import span

SAMPLES = 256
# Of the random logits: they cover the usual thresholds, and do not saturate a softmax even in float16.
DEVIATION = 2.0
# Values count as one if they differ by less than this share of their range.
RESOLUTION = 1e-4


def is_piecewise_constant(graph: Graph, name: str) -> bool:
    """Whether it takes only a few values as the outputs of its last learned layers vary."""
    starts = {*graph.feed, *(each for each in graph.makers if graph.op(each) in LEARNED)} & graph.varying
    last = sorted(graph.upstream([name], starts) & starts)
    if not any(map(graph.is_float, last)):
        return False
    values = _run(graph, name, _random_cases(graph, last))
    values = values[np.isfinite(values)]
    if not len(values):
        return False
    levels = np.unique(np.round(values / (RESOLUTION * np.ptp(values) or 1)))
    return len(levels) < len(values) / 4


def favours_a_class(graph: Graph, name: str, scores: str) -> bool:
    """Whether it is made from several `scores`, and could place another boundary between their classes.

    One class's own score does not. Nor does a number that ignores the order of the classes, as the entropy
    does, or one that is 0 (as a probability, ½) just where two classes tie.
    """
    source, _ = order_source(graph, scores)
    if graph.width(scores) == 1 or source not in graph.upstream([name]):
        return False
    column = graph.column(order_source(graph, name, shifts=False)[0])
    if column and order_source(graph, column[0], shifts=False)[0] == source:
        return False
    cases, width = _random_cases(graph, [source]), graph.width(source)

    def reordered(order: Array) -> Array:
        # A single logit changes places with its complement by changing sign.
        moved = (it[source].reshape(-1, width)[:, order] if width > 1 else -it[source] for it in cases)
        return _run(graph, name, [{source: each.reshape(graph.value(source).shape)} for each in moved])

    values, places = _run(graph, name, cases), np.arange(width)
    rounding = (
        np.sqrt(np.finfo(graph.value(name).dtype).eps) * np.nan_to_num(values, posinf=0, neginf=0).std()
    )
    # A rotation and one exchange generate every permutation.
    rotated, exchanged = reordered(np.roll(places, 1)), reordered(np.r_[places[:2][::-1], places[2:]])
    if all(np.allclose(values, each, rtol=0, atol=rounding, equal_nan=True) for each in (rotated, exchanged)):
        return False
    total = float(is_probability(span(graph, name)))
    return width > 2 or not np.allclose(values + exchanged, total, rtol=0, atol=rounding)


def _random_cases(graph: Graph, names: list[str]) -> list[dict[str, Array]]:
    random = np.random.default_rng(0)

    def drawn(like: Array) -> Array:
        return random.normal(0, DEVIATION, like.shape).astype(like.dtype) if like.dtype.kind == "f" else like

    return [{name: drawn(graph.value(name)) for name in names} for _ in range(-(-SAMPLES // graph.rows))]


def _run(graph: Graph, name: str, cases: list[dict[str, Array]]) -> Array:
    return np.concatenate([each.ravel() for each in graph.replay(name, cases)]).astype(np.float64)
