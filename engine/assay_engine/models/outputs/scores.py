"""Which of a file's floating-point outputs are its class scores, and which restate them or are features."""

from collections import defaultdict
from collections.abc import Sequence

from assay_engine.models.outputs.graph import LEARNED, Graph, attribute, downstream
from assay_engine.models.outputs.heads import is_softmax, order_source
from assay_engine.models.outputs.kinds import is_probability
from assay_engine.models.outputs.output_range import span


def candidate_scores(graph: Graph, outputs: Sequence[str]) -> list[str]:
    """One tensor for each distinct set of scores among these outputs: its probabilities, if it has them."""
    tensors = [name for name in with_columns_joined(graph, outputs) if not _is_ranked(graph, name)]
    if len(tensors) < 2:
        return tensors
    groups = defaultdict(list)
    for name in tensors:
        groups[order_source(graph, name, shifts=graph.width(name) > 1)].append(name)
    best = {
        max(names, key=lambda name: (is_probability(span(graph, name)), graph.width(name))): source
        for (source, _), names in groups.items()
    }
    return [
        name
        for name in best
        if not any(
            _is_feature(graph, name, other) or _is_summary(graph, name, other, best[other])
            for other in best
            if other != name
        )
    ]


def learned_layers(graph: Graph, name: str) -> set[str]:
    """Those that it depends on. Scores and a label belong together if they have the same."""
    return {graph.makers[each].output[0] for each in graph.upstream([name]) if graph.op(each) in LEARNED}


def with_columns_joined(graph: Graph, outputs: Sequence[str]) -> list[str]:
    """skl2onnx can give each class's probability as an output of its own."""
    columns = {name: found for name in outputs if (found := graph.column(name))}
    whole = {
        name: source
        for name, (source, _) in columns.items()
        if len({column for own, column in columns.values() if own == source}) == graph.width(source)
    }
    return list(dict.fromkeys(whole.get(name, name) for name in outputs))


def _is_ranked(graph: Graph, name: str) -> bool:
    """The top-k scores in sorted order, which do not identify their classes."""
    name = order_source(graph, (graph.column(name) or (name,))[0])[0]
    if graph.op(name) != "TopK":
        return False
    node = graph.makers[name]
    return graph.spans_row(node.input[0], attribute(node, "axis", -1))


def _is_feature(graph: Graph, name: str, scores: str) -> bool:
    """Whether a learned layer of the `scores` reads it, or what it only reshapes, pools or normalises."""
    if is_softmax(graph, graph.unwrapped(name)):
        return False
    behind = graph.upstream([scores])
    while name not in behind:
        if graph.op(name) in LEARNED or not (operands := graph.operands(name)):
            return False
        name = operands[0]
    return _has_learned_layer(graph, name, scores)


def _is_summary(graph: Graph, name: str, scores: str, source: str) -> bool:
    """Whether it is one number made from several `scores`, such as their largest or their entropy."""
    if graph.width(name) > 1 or graph.width(scores) == 1 or source not in graph.upstream([name]):
        return False
    return not _has_learned_layer(graph, source, name)


def _has_learned_layer(graph: Graph, start: str, end: str) -> bool:
    between = downstream(graph.nodes, [start]) & graph.upstream([end]) - {start}
    return any(graph.op(name) in LEARNED for name in between)
