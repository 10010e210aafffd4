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
# A test of the scores may change very near a tie, or only at a high confidence.
SCALES = (0.01, 1.0, 8.0)
# Each logit is moved by these, to see which way a boolean follows.
MOVES = (-60.0, 0.0, 60.0)
MOST_MOVED = 8


def is_piecewise_constant(graph: Graph, name: str) -> bool:
    """Whether it takes only a few values as the outputs of its last learned layers vary."""
    last = _last_layers(graph, name)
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

    values = _run(graph, name, cases)
    rounding = (
        np.sqrt(np.finfo(graph.value(name).dtype).eps) * np.nan_to_num(values, posinf=0, neginf=0).std()
    )
    rotated, exchanged = map(reordered, _generators(width))
    if all(np.allclose(values, each, rtol=0, atol=rounding, equal_nan=True) for each in (rotated, exchanged)):
        return False
    total = float(is_probability(span(graph, name)))
    return width > 2 or not np.allclose(values + exchanged, total, rtol=0, atol=rounding)


def is_monotone_test(graph: Graph, name: str, scores: str) -> bool:
    """Whether a boolean moves only one way with each class's score, and depends on which class has which.

    A flag such as max(p) < 0.6 does neither, and max(z) > 0 does only the first.
    """
    source, _ = order_source(graph, scores)
    if not graph.upstream([name], [source]).isdisjoint(graph.feed.keys() - {source}):
        source, *others = _last_layers(graph, name)
        if others or not graph.is_float(source) or not graph.width(source):
            return False
    like, width = graph.value(source), graph.width(source)
    drawn = np.stack([case[source].reshape(-1, width) for case in _random_cases(graph, [source])])
    logits = np.concatenate([scale * drawn for scale in SCALES])

    def labels(*variants: Array) -> Array:
        """[variants, samples], numbered."""
        cases = [{source: each.astype(like.dtype).reshape(like.shape)} for it in variants for each in it]
        found = np.concatenate([each.reshape(graph.rows, -1)[:, 0] for each in graph.replay(name, cases)])
        return np.unique(found, return_inverse=True)[1].reshape(len(variants), -1)

    places = np.arange(width)
    for place in places[:MOST_MOVED]:
        steps = np.diff(labels(*(logits + move * (places == place) for move in MOVES)), axis=0)
        if steps.min() < 0 < steps.max():
            return False
    if width == 1:
        return bool(np.ptp(labels(*(logits + move for move in MOVES))))
    return bool(np.ptp(labels(logits, *(logits[..., order] for order in _generators(width))), axis=0).any())


def _generators(width: int) -> tuple[Array, Array]:
    """A rotation and one exchange generate every permutation."""
    places = np.arange(width)
    return np.roll(places, 1), np.r_[places[:2][::-1], places[2:]]


def _last_layers(graph: Graph, name: str) -> list[str]:
    """The outputs of learned layers, or the inputs, from which it is made with no other learned layer."""
    starts = {*graph.feed, *(each for each in graph.makers if graph.op(each) in LEARNED)} & graph.varying
    return sorted(graph.upstream([name], starts) & starts)


def _random_cases(graph: Graph, names: list[str]) -> list[dict[str, Array]]:
    random = np.random.default_rng(0)

    def drawn(like: Array) -> Array:
        return random.normal(0, DEVIATION, like.shape).astype(like.dtype) if like.dtype.kind == "f" else like

    return [{name: drawn(graph.value(name)) for name in names} for _ in range(-(-SAMPLES // graph.rows))]


def _run(graph: Graph, name: str, cases: list[dict[str, Array]]) -> Array:
    return np.concatenate([each.ravel() for each in graph.replay(name, cases)]).astype(np.float64)
