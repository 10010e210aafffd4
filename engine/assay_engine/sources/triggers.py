"""Backdoors: conditions under which a minority of the sources gives every row, or nearly, one label.

A trigger on ten rows of a source is lost among the thousands of conjunctions tried. Sources that share it
are therefore tested as one, at the price of every coalition of their number that could have been tried.
Only then is each source asked whether it has that one trigger, which takes far fewer rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import log

import numpy as np
from scipy.special import betaln

from assay_engine.sources.conjunctions import Counts
from assay_engine.sources.hypergeometric import log_chance, log_tail
from assay_engine.sources.sample import Floats, Ints, Mask

# The label's share of a planted trigger's rows: a few honest rows may meet its conditions too.
PURITY = 0.75
LEAST_HITS = 3
CANDIDATES = 4


@dataclass(frozen=True)
class Coalitions:
    """The cells in which a minority of the sources look triggered, whichever sources are pooled."""

    planted: bool
    """Whether the rows were added, and stand out among all rows, or relabelled, and stand out among those
    that meet the conditions."""
    labels: Ints
    pairs: Ints
    members: Mask
    """(sources, cells)."""
    hits: Floats
    """(sources, cells), 0 outside the coalition."""


@dataclass(frozen=True)
class Trigger:
    planted: bool
    label: int
    pair: int
    members: Mask
    p_value: float
    """Adjusted for every conjunction, label and coalition."""


def nominate(counts: Counts, *, planted: bool) -> Coalitions:
    sources = counts.sample.sources
    # Fewer rows than this would not pay for the choice of their source among the others.
    needed = np.maximum(
        counts.met * np.float32(PURITY if planted else 1), max(LEAST_HITS, round(log(sources)))
    )
    members = counts.hits >= needed[:, None]
    size = members.sum(0, dtype=np.int32)
    labels, pairs = np.nonzero((size > 0) & (2 * size < sources))
    members = members[:, labels, pairs]
    return Coalitions(planted, labels, pairs, members, counts.hits[:, labels, pairs] * members)


def find_triggers(
    counts: Counts, coalitions: Coalitions, pool: Mask, pooled: Floats, level: float
) -> Iterator[Trigger]:
    """Those significant against the rest of the pool, whose hits are `pooled`; the surest first."""
    sample, members, hits = counts.sample, coalitions.members, coalitions.hits
    marked = pooled[coalitions.labels, coalitions.pairs] + hits[~pool].sum(0)
    if coalitions.planted:
        draws, outside = (np.einsum("s,sc->c", sample.sizes * among, members) for among in (True, ~pool))
        total = sample.sizes[pool].sum() + outside
    else:
        draws, total = hits.sum(0), pooled.sum(0)[coalitions.pairs] + hits[~pool].sum(0)
    log_p = log_tail(hits.sum(0), draws, marked, total) + _log_coalitions(sample.sources, members.sum(0))
    cells = np.count_nonzero(pooled) * counts.searched
    near = np.flatnonzero(log_p < log(level / (max(cells, 1) if coalitions.planted else 1)))
    tried = np.zeros(sample.sources, int)
    for cell in near[np.argsort(log_p[near], kind="stable")]:
        if tried[members[:, cell]].min() >= CANDIDATES:
            continue
        tried += members[:, cell]
        label, pair = int(coalitions.labels[cell]), int(coalitions.pairs[cell])
        coalition = sample.without_copies(members[:, cell])
        rest = pool & ~members[:, cell]
        if not rest.any():
            continue
        alone = float(log_tail(*_table(counts, coalitions.planted, label, pair, coalition, rest)))
        chosen = float(np.exp(_log_coalitions(sample.sources, coalition.sum())))
        p_value = np.exp(alone + log(chosen)) * cells
        if p_value > level and not coalitions.planted:
            p_value = _chance_of_purity(counts, coalition, rest, alone) * counts.searched * chosen
        if p_value < level:
            yield Trigger(coalitions.planted, label, pair, members[:, cell], float(p_value))
        elif not coalitions.planted:
            return


def sources_with(counts: Counts, trigger: Trigger, pool: Mask, level: float) -> Mask:
    """Those that have this one trigger, each tested at `level` against the pool's others."""
    rest = pool & ~trigger.members
    hits, met = counts.hits[:, trigger.label, trigger.pair], counts.met[:, trigger.pair]
    draws = counts.sample.sizes if trigger.planted else met
    log_p = log_tail(hits, draws, hits @ rest + hits * ~rest, draws @ rest + draws * ~rest)
    return np.asarray((log_p < log(level)) & (hits >= (PURITY * met if trigger.planted else met)))


def _table(
    counts: Counts, planted: bool, label: int, pair: int, coalition: Mask, rest: Mask
) -> tuple[Floats, Floats, Floats, Floats]:
    hits, draws = counts.hits[:, label, pair], counts.sample.sizes if planted else counts.met[:, pair]
    return hits @ coalition, draws @ coalition, hits @ (coalition | rest), draws @ (coalition | rest)


def _log_coalitions(sources: int, size: Ints) -> Floats:
    """ln of Bonferroni's factor: half of the level goes to single sources, half to the larger minorities."""
    ways = -np.log(sources + 1) - betaln(sources - size + 1, size + 1)
    return np.asarray(ways + np.log(np.where(size == 1, 2, 2 * max((sources - 1) // 2 - 1, 1))))


def _chance_of_purity(counts: Counts, coalition: Mask, rest: Mask, log_p: float) -> float:
    """The union bound on the coalition having any cell all of one label, as surprising as ln p or more.

    Each cell's chance of that is known exactly, and most are either too large to surprise or far too small
    to matter, so their sum is about a hundredth of Bonferroni's p × cells.
    """
    both = (coalition | rest).astype(np.float32)
    marked, draws = np.tensordot(both, counts.hits, 1), counts.met[coalition].sum(0)
    labels, pairs = np.nonzero((marked >= draws) & (draws > 0))
    chances = log_chance(draws[pairs], draws[pairs], marked[labels, pairs], marked.sum(0)[pairs])
    return float(np.exp(chances[chances <= log_p + 1e-6]).sum())
