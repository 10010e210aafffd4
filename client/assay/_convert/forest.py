"""The trees of a scikit-learn forest as the attributes of ONNX's TreeEnsembleClassifier.

skl2onnx writes them node by node, which takes seconds. It also sends NaN to the right at every split, where a
tree has learnt a side for each, and lets rounding decide a tied vote.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

# Sums of multiples of this are exact in float32, in any order, up to 1.
VOTE_UNIT = 2.0**-24


def write_trees(node: onnx.NodeProto, trees: Sequence[Any]) -> None:
    """Replace the trees in `node` by these, each the `tree_` of a decision tree, with equal votes."""
    columns = _node_columns(trees)
    for attribute in node.attribute:
        if (values := columns.get(attribute.name)) is not None:
            field = {"f": "floats", "S": "strings"}.get(values.dtype.kind, "ints")
            attribute.ClearField(field)
            getattr(attribute, field).extend(values.tolist())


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
    # Rounded down, half of the votes never come to more than a half, so the first class wins a tie.
    votes = np.floor(shares / shares.sum(1, keepdims=True) / len(trees) / VOTE_UNIT) * VOTE_UNIT
    # Of two classes, onnxruntime wants only the second's votes, and under the number 0.
    votes = votes[:, 1:] if votes.shape[1] == 2 else votes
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
