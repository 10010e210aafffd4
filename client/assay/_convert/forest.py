"""The trees of a scikit-learn forest as the attributes of ONNX's TreeEnsembleClassifier.

skl2onnx writes them node by node, which takes seconds. It also sends NaN to the right at every split, where a
tree has learnt a side for each, and lets rounding decide a tied vote.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper


def write_trees(graph: onnx.GraphProto, trees: Sequence[Any]) -> None:
    """Replace the graph's trees by these, each the `tree_` of a decision tree, with equal votes."""
    (node,) = (node for node in graph.node if node.op_type == "TreeEnsembleClassifier")
    _count_votes(graph, node)
    columns = _node_columns(trees)
    for attribute in node.attribute:
        if (values := columns.get(attribute.name)) is not None:
            field = {"f": "floats", "S": "strings"}.get(values.dtype.kind, "ints")
            attribute.ClearField(field)
            getattr(attribute, field).extend(values.tolist())


def _count_votes(graph: onnx.GraphProto, ensemble: onnx.NodeProto) -> None:
    """Whole votes add up exactly in float32, so they are divided last, and the first class wins a tie."""
    (listed,) = (each for each in ensemble.attribute if each.name.startswith("classlabels_"))
    label, shares = ensemble.output
    unused, votes, winner, classes = (f"{label}_{part}" for part in ("own", "votes", "winner", "classes"))
    ensemble.output[:] = unused, votes
    names = np.array(listed.strings, object) if listed.strings else np.array(listed.ints, np.int64)
    graph.initializer.append(numpy_helper.from_array(names, classes))
    position = list(graph.node).index(ensemble) + 1
    for node in (
        helper.make_node("Gather", [classes, winner], [label]),
        helper.make_node("ArgMax", [votes], [winner], axis=1, keepdims=0),
        helper.make_node("Normalizer", [votes], [shares], domain="ai.onnx.ml", norm="L1"),
    ):
        graph.node.insert(position, node)


def _node_columns(trees: Sequence[Any]) -> dict[str, NDArray[Any]]:
    def joined(name: str) -> NDArray[Any]:
        return np.concatenate([getattr(tree, name) for tree in trees])

    sizes = [tree.node_count for tree in trees]
    tree_ids, node_ids = np.repeat(np.arange(len(trees)), sizes), np.concatenate(list(map(np.arange, sizes)))
    left, threshold = joined("children_left"), joined("threshold")
    leaves = np.flatnonzero(left < 0)
    # For x in float32, x ≤ t exactly when x is at most t rounded down.
    nearest = threshold.astype(np.float32)
    rounded_down = np.where(nearest > threshold, np.nextafter(nearest, -np.inf), nearest)

    shares = joined("value")[leaves, 0]
    votes = shares / shares.sum(1, keepdims=True)
    voters, classes = np.indices(votes.shape).reshape(2, -1)
    return {
        "nodes_treeids": tree_ids,
        "nodes_nodeids": node_ids,
        "nodes_modes": np.where(left < 0, b"LEAF", b"BRANCH_LEQ"),
        "nodes_featureids": joined("feature").clip(0),
        "nodes_values": rounded_down,
        "nodes_truenodeids": left.clip(0),
        "nodes_falsenodeids": joined("children_right").clip(0),
        "nodes_missing_value_tracks_true": joined("missing_go_to_left"),
        "nodes_hitrates": np.ones(len(left)),
        "class_treeids": tree_ids[leaves][voters],
        "class_nodeids": node_ids[leaves][voters],
        "class_ids": classes,
        "class_weights": votes.ravel(),
    }
