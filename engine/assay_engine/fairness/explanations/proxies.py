"""How well the other columns give a protected one away."""

from collections.abc import Sequence

import numpy as np

from assay.schemas.fairness import Proxies, Proxy
from assay_engine.fairness.groups.shares import Codes, Floats, Mask, renumber
from assay_engine.fairness.inputs.features import NO_FEATURES, Feature

SAMPLE_ROWS = 20_000
LEAST_ROWS = 20
"""Of a group in the sample: with fewer, its AUC is noise."""
MOST_GROUPS = 8
NUMBER_BINS = 24
PRIOR_ROWS = 10
"""Shrinks the effect of a rare value towards none."""
COMBINED = 20
PASSES = 3


def find_proxies(features: Sequence[Feature], group: Codes, person: Codes | None) -> Proxies | str:
    """Fit on half of a sample and score on the other half; or say why not. `group` is [sample rows].

    The model is additive: each binned column adds a learnt amount to each group's indicator. Its score is the
    mean one-against-rest AUC of the largest groups, by size. A cleverer model could only find more.
    Columns are chosen within the first half too: the best of many would look telling even on noise.
    """
    if not features:
        return NO_FEATURES
    known = np.flatnonzero(group >= 0)
    # The sample is in random order, so positions split it fairly. A person's rows follow their first.
    position = known
    if person is not None:
        _, first, own = np.unique(person[known], return_index=True, return_inverse=True)
        position = first[own]
    quarters = [known[position % 4 == quarter] for quarter in range(4)]
    fit, held_out = np.concatenate(quarters[:2]), np.concatenate(quarters[2:])
    sizes = np.bincount(group[known])
    largest = [
        code
        for code in np.argsort(-sizes, kind="stable")[:MOST_GROUPS]
        if sizes[code] >= LEAST_ROWS and all((group[rows] == code).any() for rows in (quarters[1], held_out))
    ]
    if len(largest) < 2 or not len(quarters[0]):
        return f"It needs two groups with {LEAST_ROWS} rows each in the sample."
    # Of two groups, one's AUC is the other's.
    member = group == np.array(largest[:1] if len(sizes) == 2 else largest)[:, None]
    binned = {feature.name: _levels(feature) for feature in features}

    def score(names: Sequence[str], learnt: Codes, tested: Codes) -> float:
        columns = [binned[name] for name in names]
        effects = _backfit(
            [levels[learnt] for levels in columns],
            member[:, learnt],
            [levels.max() + 1 for levels in columns],
            PASSES if len(names) > 1 else 1,
        )
        guesses = sum(effect[:, levels[tested]] for effect, levels in zip(effects, columns, strict=True))
        truth = member[:, tested]
        return float(np.average(list(map(_auc, np.asarray(guesses), truth)), weights=truth.sum(1)))

    chosen = sorted(binned, key=lambda name: -score([name], quarters[0], quarters[1]))[:COMBINED]
    alone = [Proxy(column=name, auc=score([name], fit, held_out)) for name in chosen]
    together = max(score(chosen, fit, held_out), alone[0].auc)
    return Proxies(rows=len(known), auc=together, columns=sorted(alone, key=lambda proxy: -proxy.auc))


def _levels(feature: Feature) -> Codes:
    """Codes from 0. Numbers that mostly repeat, such as postcodes, keep their values; others are binned."""
    if feature.numbers is None:
        assert feature.codes is not None
        return renumber(feature.codes + 1)[0]
    distinct, rank = np.unique(feature.numbers, return_inverse=True)
    if len(distinct) <= max(NUMBER_BINS, len(rank) // PRIOR_ROWS):
        return rank
    below = np.cumsum(np.bincount(rank)) - 1
    return np.where(np.isnan(feature.numbers), NUMBER_BINS, below[rank] * NUMBER_BINS // len(rank))


def _backfit(columns: Sequence[Codes], member: Mask, sizes: Sequence[int], passes: int) -> list[Floats]:
    """Ridge regression on each column's levels in turn. Each effect is [groups, levels]."""
    residual = member - member.mean(1, keepdims=True)
    effects = [np.zeros((len(member), size)) for size in sizes]
    for _ in range(passes):
        for levels, effect in zip(columns, effects, strict=True):
            rows = np.bincount(levels, minlength=effect.shape[1])
            sums = np.array([np.bincount(levels, own, effect.shape[1]) for own in residual])
            step = (sums + rows * effect) / (rows + PRIOR_ROWS) - effect
            effect += step
            residual -= step[:, levels]
    return effects


def _auc(guess: Floats, member: Mask) -> float:
    others, own = np.sort(guess[~member]), np.sort(guess[member])
    negatives_below = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
    return float(negatives_below.mean() / (2 * len(others)))
