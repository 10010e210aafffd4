"""Backdoors: conditions under which a minority of the sources gives every row, or nearly, one label.

A trigger on ten rows of one source is not significant among thousands of conjunctions. So the sources that
share it are tested together, with Bonferroni's correction for every coalition of that size. Each source is
then tested for that one trigger, which needs far fewer rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from math import exp, log

import numpy as np
from scipy.special import betaln

from assay_engine.sources.detectors.conjunctions import Counts
from assay_engine.sources.features.sample import Ints, Mask
from assay_engine.stats import Floats
from assay_engine.stats.hypergeometric import log_chance, log_tail

# Fewer rows are almost never significant, and slow the scan (sources_speed scale).
LEAST_HITS = 3
# Triggers tried for each source. More are slower; one misses a few attacks (sources_ablation).
CANDIDATES = 2


@dataclass(frozen=True)
class Backdoor:
    purity: float
    """The label's least share of a source's rows that meet the conditions."""
    planted: bool
    """Added rows stand out among all rows, relabelled ones among those that meet the conditions."""
    share: float
    """Of the scan's level."""


# Honest rows dilute a trigger where they meet it too, or where the conditions only approximate it.
# The shares divide the scan's power between the kinds of backdoor (sources_trust attacks).
BACKDOORS = Backdoor(1, False, 0.5), Backdoor(0.75, False, 0.15), Backdoor(0.75, True, 0.2)


@dataclass(frozen=True)
class Coalitions:
    """The cells in which a minority of the sources look triggered, whichever sources are pooled."""

    backdoor: Backdoor
    labels: Ints
    pairs: Ints
    members: Mask
    hits: Floats
    draws: Floats
    """Each (sources, cells), and 0 outside the coalition. The hits are among the draws."""


@dataclass(frozen=True)
class Trigger:
    backdoor: Backdoor
    label: int
    pair: int
    members: Mask
    p_value: float
    """Adjusted for every conjunction, label, coalition and kind of backdoor."""


def candidate_coalitions(counts: Counts, backdoor: Backdoor) -> Coalitions:
    sample = counts.sample
    # Fewer rows than this cannot outweigh the correction for the choice of their source.
    least = max(LEAST_HITS, round(log(sample.sources)))
    members = counts.hits >= np.maximum(counts.met * backdoor.purity, least)[:, None]
    votes = np.einsum("s,slp->lp", sample.votes.astype(np.float32), members)
    labels, pairs = np.nonzero((votes > 0) & (2 * votes < sample.votes.sum() - 1e-3))
    members = members[:, labels, pairs]
    draws = sample.sizes[:, None].astype(np.float32) if backdoor.planted else counts.met[:, pairs]
    return Coalitions(
        backdoor, labels, pairs, members, counts.hits[:, labels, pairs] * members, draws * members
    )


def find_triggers(
    counts: Counts, coalitions: Coalitions, pool: Mask, asked: Mask, pooled: Floats, level: float
) -> Iterator[Trigger]:
    """Those with an `asked` member that are significant against the pool, whose hits are `pooled`."""
    sample, backdoor, members = counts.sample, coalitions.backdoor, coalitions.members
    level, cells, log_ways = level * backdoor.share, counts.tests(pooled), _log_coalitions(sample.sources)
    marked = pooled[coalitions.labels, coalitions.pairs] + coalitions.hits[~pool].sum(0)
    total = sample.sizes[pool].sum() if backdoor.planted else pooled.sum(0)[coalitions.pairs]
    total = total + coalitions.draws[~pool].sum(0)
    log_p = (
        log_tail(coalitions.hits.sum(0), coalitions.draws.sum(0), marked, total) + log_ways[members.sum(0)]
    )
    near = np.flatnonzero(log_p < log(level / (1 if backdoor.purity == 1 else cells)))
    near = near[members[:, near][asked].any(0)]
    for cell in _few_for_each_source(near[np.argsort(log_p[near], kind="stable")], members):
        label, pair = int(coalitions.labels[cell]), int(coalitions.pairs[cell])
        coalition, rest = sample.without_copies(members[:, cell]), pool & ~members[:, cell]
        (hits, draws), both = _counted(counts, backdoor, label, pair), coalition | rest
        alone = float(log_tail(hits @ coalition, draws @ coalition, hits @ both, draws @ both))
        per_cell = exp(min(alone + log_ways[coalition.sum()], 0))
        p_value = per_cell * cells
        if p_value > level and backdoor.purity == 1:
            p_value = per_cell * _discrete_bonferroni(counts, coalition, rest, alone) * counts.searched
        if p_value < level:
            yield Trigger(backdoor, label, pair, members[:, cell], p_value / backdoor.share)
        elif sample.copies is None:
            return


def _few_for_each_source(cells: Ints, members: Mask) -> Iterator[int]:
    """These cells in turn, but for those of a source that has had its CANDIDATES."""
    tried = np.zeros(len(members), int)
    while len(cells):
        yield (cell := int(cells[0]))
        tried += members[:, cell]
        spent = members[:, cell] & (tried == CANDIDATES)
        cells = cells[1:][~members[spent][:, cells[1:]].any(0)]


def log_p_of_having(counts: Counts, trigger: Trigger, pool: Mask) -> Floats:
    """ln p of each source's test for this one trigger, against the pool's others."""
    rest = pool & ~trigger.members
    hits, draws = _counted(counts, trigger.backdoor, trigger.label, trigger.pair)
    met = counts.met[:, trigger.pair]
    log_p = log_tail(hits, draws, hits @ rest + hits * ~rest, draws @ rest + draws * ~rest)
    return np.where(hits >= trigger.backdoor.purity * met, log_p, 0)


def log_selection_factors(
    counts: Counts, trigger: Trigger, pool: Mask, pooled: Floats, log_p: Floats
) -> Floats:
    """For each source, ln of the factor that corrects its `log_p` for the selection of this trigger.

    A source with flipped labels is pure in thousands of cells, and in one of them an honest source is too.
    So the members are split in two, and each half's factor is r², where this cell ranks r-th in the other.
    """
    members, factors = np.flatnonzero(trigger.members), np.zeros(len(pool))
    if len(members) == 1:
        halves = [(members, ~trigger.members)]
    else:
        ranked = members[np.argsort(log_p[members], kind="stable")]
        first = np.isin(np.arange(len(pool)), ranked[::2])
        halves = [(ranked[::2], ~first), (ranked[1::2], first)]
    rest = pooled - counts.hits[trigger.members & pool].sum(0)
    for half, corrected in halves:
        hits, met = counts.hits[half].sum(0), counts.met[half].sum(0)
        labels, pairs = np.nonzero(hits >= np.maximum(trigger.backdoor.purity * met, LEAST_HITS))
        draws, others = met[pairs], rest.sum(0)[pairs]
        if trigger.backdoor.planted:
            draws, others = (counts.sample.sizes[each].sum() for each in (half, pool & ~trigger.members))
        tails = log_tail(hits[labels, pairs], draws, (hits + rest)[labels, pairs], draws + others)
        own = tails[(labels == trigger.label) & (pairs == trigger.pair)]
        rank = 1 + int(np.count_nonzero(tails < own - 1e-6))
        factors[corrected] = log(min(rank**2, counts.tests(pooled)))
    return factors


def _counted(counts: Counts, backdoor: Backdoor, label: int, pair: int) -> tuple[Floats, Floats]:
    """Each source's hits, and the rows that they are among."""
    draws = counts.sample.sizes if backdoor.planted else counts.met[:, pair]
    return counts.hits[:, label, pair].astype(float), draws.astype(float)


def _log_coalitions(sources: int) -> Floats:
    """ln of Bonferroni's factor for each size: half of the level goes to single sources."""
    sizes = np.arange(sources + 1)
    ways = -np.log(sources + 1) - betaln(sources - sizes + 1, sizes + 1)
    return np.asarray(ways + np.log(np.where(sizes == 1, 2, 2 * max((sources - 1) // 2 - 1, 1))))


def _discrete_bonferroni(counts: Counts, coalition: Mask, rest: Mask, log_p: float) -> float:
    """Bonferroni's factor for the cells, made exact: Σ p_c/p over the cells' chances p_c ≤ p of being pure.

    In most cells the coalition has too few rows to reach p, or so many that p_c is negligible.
    """
    both = (coalition | rest).astype(np.float32)
    marked, draws = np.tensordot(both, counts.hits, 1), counts.met[coalition].sum(0)
    labels, pairs = np.nonzero((marked >= draws) & (draws > 0))
    chances = log_chance(draws[pairs], draws[pairs], marked[labels, pairs], marked.sum(0)[pairs])
    return float(max(np.exp(chances[chances <= log_p + 1e-6] - log_p).sum(), 1))
