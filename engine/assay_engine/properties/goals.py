"""From disjuncts to goals. No input meets all of gₖ ≤ 0 if max gₖ > 0, and max(a, b) = b + relu(a − b)."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from assay_engine.data.vnnlib.reading import Disjunct, Property
from assay_engine.models.network.graph import Network, Node
from assay_engine.models.network.layers import Activation, Add, Dense

MOST_CONDITIONS = 256
"""In one search: the layers that take their maxima grow with the square of this."""


@dataclass(frozen=True, eq=False)
class Goals:
    """Disjunct i cannot be met where weights[i]·network(x) + offsets[i] > 0."""

    network: Network
    weights: Tensor
    offsets: Tensor


def searches(unsafe: Property) -> Iterator[list[Disjunct]]:
    """The disjuncts, in groups that share a box."""
    by_box = defaultdict(list)
    for disjunct in unsafe.disjuncts:
        by_box[disjunct.box].append(disjunct)
    for disjuncts in by_box.values():
        count = max(1, MOST_CONDITIONS // max(len(it.conditions) for it in disjuncts))
        yield from (disjuncts[start : start + count] for start in range(0, len(disjuncts), count))


def goals_of(network: Network, disjuncts: Sequence[Disjunct], gaps: Tensor) -> Goals:
    """They allow for each output to be off by its entry in `gaps`."""
    groups = [torch.from_numpy(disjunct.rows(network.classes)) for disjunct in disjuncts]
    for rows in groups:
        # Only a condition's sign counts. A power of two scales it exactly, and makes them comparable.
        rows /= rows[:, :-1].abs().amax(1, keepdim=True).log2().floor().exp2().clamp(min=2.0**-500)
        rows[:, -1] -= rows[:, :-1].abs() @ gaps
    nodes, sources = list(network.nodes), [len(network.nodes) - 1]
    # A row holds weights on the sources laid end to end, and last its offset.
    while pairs := sum(len(rows) // 2 for rows in groups):
        _append_sum(nodes, sources, torch.cat([rows[:-1:2] - rows[1::2] for rows in groups]))
        nodes.append(Node(Activation("relu"), (len(nodes) - 1,), (pairs,)))
        sources.append(len(nodes) - 1)
        excesses = torch.eye(pairs, dtype=torch.float64).split([len(rows) // 2 for rows in groups])
        groups = [_larger(rows, excess) for rows, excess in zip(groups, excesses, strict=True)]
    rows = torch.cat(groups)
    if len(sources) == 1:
        return Goals(network, rows[:, :-1], rows[:, -1])
    _append_sum(nodes, sources, rows)
    return Goals(Network(tuple(nodes)), torch.eye(len(rows)).double(), rows.new_zeros(len(rows)))


def _larger(rows: Tensor, excess: Tensor) -> Tensor:
    """The second of each pair plus the first's excess over it, and a row without a partner as it is."""
    unpaired = rows[2 * len(excess) :]
    kept = torch.cat([rows[1::2], unpaired])
    added = torch.cat([excess, excess.new_zeros(len(unpaired), excess.shape[1])])
    return torch.cat([kept[:, :-1], added, kept[:, -1:]], 1)


def _append_sum(nodes: list[Node], sources: Sequence[int], rows: Tensor) -> None:
    shape, parts = (len(rows),), rows[:, :-1].split([nodes[at].size for at in sources], 1)
    nodes.append(Node(Dense(parts[0].contiguous(), rows[:, -1].clone()), (sources[0],), shape))
    for source, weight in zip(sources[1:], parts[1:], strict=True):
        nodes.append(Node(Dense(weight.contiguous(), rows.new_zeros(shape)), (source,), shape))
        nodes.append(Node(Add(), (len(nodes) - 2, len(nodes) - 1), shape))
