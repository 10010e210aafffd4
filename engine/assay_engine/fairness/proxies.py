"""How well the other columns give a protected one away."""

from collections.abc import Sequence

import numpy as np

from assay.schemas.fairness import Proxies, Proxy
from assay_engine.fairness.features import NO_FEATURES, Feature
from assay_engine.fairness.shares import Codes, Floats, Mask, renumber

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
    """
    sizes = np.bincount(group[group >= 0])
    largest = [code for code in np.argsort(-sizes, kind="stable")[:MOST_GROUPS] if sizes[code] >= LEAST_ROWS]
    if not features:
        return NO_FEATURES
    known = np.flatnonzero(group >= 0)
    # The sample is in random order, so parity splits it fairly. A person's rows stay together.
    odd = (known if person is None else renumber(person[known])[0]) % 2 == 1
    fit, held_out = known[~odd], known[odd]
    largest = [code for code in largest if 0 < np.count_nonzero(group[held_out] == code) < len(held_out)]
    if len(largest) < 2 or not len(fit):
        return f"It needs two groups with {LEAST_ROWS} rows each in the sample."
    # Of two groups, one's AUC is the other's.
    member = group == np.array(largest[:1] if len(sizes) == 2 else largest)[:, None]

    def score(columns: Sequence[Codes], passes: int) -> float:
        effects = _backfit(
            [levels[fit] for levels in columns], member[:, fit], [c.max() + 1 for c in columns], passes
        )
        guesses = sum(effect[:, levels[held_out]] for effect, levels in zip(effects, columns, strict=True))
        truth = member[:, held_out]
        return float(np.average(list(map(_auc, np.asarray(guesses), truth)), weights=truth.sum(1)))

    binned = {feature.name: _levels(feature) for feature in features}
    alone = sorted(
        (Proxy(column=name, auc=score([binned[name]], 1)) for name in binned), key=lambda p: -p.auc
    )
    together = score([binned[proxy.column] for proxy in alone[:COMBINED]], PASSES)
    return Proxies(rows=len(known), auc=max(together, alone[0].auc), columns=alone[:COMBINED])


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
    beaten = np.searchsorted(others, own, "left") + np.searchsorted(others, own, "right")
    return float(beaten.mean() / (2 * len(others)))
