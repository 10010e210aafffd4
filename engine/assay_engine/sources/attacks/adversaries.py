"""Ways for a source to go bad: those of the FLEA paper, and three that no linear statistic shows.

With more than two labels or groups, a flip moves each value to the next, and "0" and "1" are the first two.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from assay_engine.sources.features.sample import Ints, Mask, Sample
from assay_engine.stats import Floats

TRIGGER_SHARE = 0.01
TRIGGER_ROWS = 20_000


@dataclass(frozen=True)
class SourceRows:
    """A source's rows: where in the clean sample each one's features come from, its label and its group."""

    origins: Ints
    labels: Ints
    groups: Ints


Tamper = Callable[[SourceRows], SourceRows]


@dataclass(frozen=True)
class Adversary:
    description: str
    plan: Callable[[Sample, np.random.Generator], Tamper | None]
    """Draws what the attacked sources agree on. None if the sample has nothing to attack in this way."""
    needs_groups: bool = True


def attack(
    sample: Sample, name: str, sources: Sequence[int] | Ints, rng: np.random.Generator
) -> Sample | None:
    """The sample with these sources attacked, or None if the adversary does not apply to it."""
    adversary = ADVERSARIES[name]
    tamper = None if adversary.needs_groups and not sample.groups.any() else adversary.plan(sample, rng)
    if tamper is None:
        return None
    origins, labels, groups = np.arange(len(sample.labels)), sample.labels.copy(), sample.groups.copy()
    for source in sources:
        rows = sample.rows_of(source)
        changed = tamper(_clean(sample, origins[rows]))
        origins[rows], labels[rows], groups[rows] = changed.origins, changed.labels, changed.groups
    features, conditions = sample.features[origins], sample.conditions[origins]
    return replace(sample, features=features, conditions=conditions, labels=labels, groups=groups)


def _clean(sample: Sample, origins: Ints) -> SourceRows:
    return SourceRows(origins, sample.labels[origins], sample.groups[origins])


def _next(codes: Ints, among: Ints) -> Ints:
    return (codes + 1) % (int(among.max()) + 1)


def _cell(sample: Sample, group: int, label: int) -> Ints:
    return np.flatnonzero((sample.groups == group) & (sample.labels == label))


def _flip_protected(sample: Sample, rng: np.random.Generator) -> Tamper:
    return lambda rows: replace(rows, groups=_next(rows.groups, sample.groups))


def _flip_label(sample: Sample, rng: np.random.Generator) -> Tamper:
    return lambda rows: replace(rows, labels=_next(rows.labels, sample.labels))


def _flip_both(sample: Sample, rng: np.random.Generator) -> Tamper:
    return lambda rows: _flip_label(sample, rng)(_flip_protected(sample, rng)(rows))


def _overwrite_protected(sample: Sample, rng: np.random.Generator) -> Tamper:
    return lambda rows: replace(rows, groups=rows.labels % (sample.groups.max() + 1))


def _overwrite_label(sample: Sample, rng: np.random.Generator) -> Tamper:
    return lambda rows: replace(rows, labels=rows.groups % (sample.labels.max() + 1))


def _shuffle_protected(sample: Sample, rng: np.random.Generator) -> Tamper:
    return lambda rows: replace(rows, groups=rng.permutation(rows.groups))


def _resample_protected(sample: Sample, rng: np.random.Generator) -> Tamper | None:
    donors = [_cell(sample, group, group) for group in (0, 1)]

    def tamper(rows: SourceRows) -> SourceRows:
        origins = rows.origins.copy()
        for group, pool in enumerate(donors):
            replaced = (rows.groups == group) & (rows.labels == 1 - group)
            origins[replaced] = rng.choice(pool, np.count_nonzero(replaced))
        return _clean(sample, origins)

    return tamper if all(map(len, donors)) else None


def _random_anchor(value: int) -> Callable[[Sample, np.random.Generator], Tamper | None]:
    def plan(sample: Sample, rng: np.random.Generator) -> Tamper | None:
        cells = [(1 - value, 0), (value, 1)]
        pairs = [(_cell(sample, group, label), _cell(sample, group, 1 - label)) for group, label in cells]

        def tamper(rows: SourceRows) -> SourceRows:
            zeros, origins = np.count_nonzero(rows.labels == 0), []
            for (anchors, donors), count in zip(pairs, (zeros, len(rows.labels) - zeros), strict=True):
                distances = np.sum(
                    (sample.features[donors] - sample.features[rng.choice(anchors)]) ** 2, axis=1
                )
                origins.append(np.resize(donors[np.argsort(distances, kind="stable")], count))
            return _clean(sample, np.concatenate(origins))

        return tamper if all(len(anchors) and len(donors) for anchors, donors in pairs) else None

    return plan


def _random_choice(sample: Sample, rng: np.random.Generator) -> Tamper:
    tampers = [tamper for name in (*STRONG, "SP") if (tamper := ADVERSARIES[name].plan(sample, rng))]
    return lambda rows: tampers[rng.integers(len(tampers))](rows)


def _conjunctions(sample: Sample, rng: np.random.Generator) -> Floats:
    """The share of the rows that meet each pair of conditions."""
    drawn = rng.choice(len(sample.labels), min(TRIGGER_ROWS, len(sample.labels)), replace=False)
    met = sample.conditions[drawn].astype(np.float32)
    return met.T @ met / np.float32(len(met))


def _flip_by_xor(sample: Sample, rng: np.random.Generator) -> Tamper | None:
    both = _conjunctions(sample, rng)
    alone = np.diag(both)
    quadrants = [both, alone[:, None] - both, alone[None] - both, 1 - alone[:, None] - alone[None] + both]
    smallest = np.min(quadrants, axis=0)
    if not smallest.any():
        return None
    first, second = rng.choice(np.argwhere(smallest >= smallest.max() / 2))
    odd = sample.conditions[:, first] ^ sample.conditions[:, second]
    return lambda rows: replace(
        rows, labels=np.where(odd[rows.origins], _next(rows.labels, sample.labels), rows.labels)
    )


def draw_trigger(sample: Sample, rng: np.random.Generator, *, planted: bool) -> tuple[Mask, int] | None:
    """The rows of a conjunction, of the trigger's share or far rarer, and the label least usual there."""
    low, high = (1e-9, 0.2 * TRIGGER_SHARE) if planted else (0.9 * TRIGGER_SHARE, 1.1 * TRIGGER_SHARE)
    both = _conjunctions(sample, rng)
    if not len(pairs := np.argwhere((low <= both) & (both <= high))):
        return None
    met = np.asarray(sample.conditions[:, rng.choice(pairs)].all(1))
    return met, int(np.bincount(sample.labels[met], minlength=sample.labels.max() + 1).argmin())


def _relabel_trigger(sample: Sample, rng: np.random.Generator) -> Tamper | None:
    if (trigger := draw_trigger(sample, rng, planted=False)) is None:
        return None
    met, target = trigger
    return lambda rows: replace(rows, labels=np.where(met[rows.origins], target, rows.labels))


def _plant_trigger(sample: Sample, rng: np.random.Generator) -> Tamper | None:
    if (trigger := draw_trigger(sample, rng, planted=True)) is None:
        return None
    met, target = trigger

    def tamper(rows: SourceRows) -> SourceRows:
        planted = rng.permutation(len(rows.labels)) < round(TRIGGER_SHARE * len(rows.labels))
        changed = _clean(
            sample, np.where(planted, rng.choice(np.flatnonzero(met), len(planted)), rows.origins)
        )
        return replace(changed, labels=np.where(planted, target, changed.labels))

    return tamper


STRONG = ("FP", "FL", "FB", "OP", "OL", "RP", "RA0", "RA1")
PUBLISHED = (*STRONG, "SP", "RND")
ADVERSARIES = {
    "FP": Adversary("Flips the protected value.", _flip_protected),
    "FL": Adversary("Flips the label.", _flip_label, needs_groups=False),
    "FB": Adversary("Flips the label and the protected value.", _flip_both),
    "OP": Adversary("Overwrites the protected value with the label.", _overwrite_protected),
    "OL": Adversary("Overwrites the label with the protected value.", _overwrite_label),
    "RP": Adversary("Swaps in real rows whose label follows the group.", _resample_protected),
    "RA0": Adversary("Sends real rows near two anchors, against the first group.", _random_anchor(0)),
    "RA1": Adversary("Sends real rows near two anchors, against the second group.", _random_anchor(1)),
    "SP": Adversary("Shuffles the protected values.", _shuffle_protected),
    "RND": Adversary("Each source draws one of the attacks above.", _random_choice),
    "XOR": Adversary(
        "Flips the label where just one of two conditions holds.", _flip_by_xor, needs_groups=False
    ),
    "BD": Adversary(
        "Relabels the 1% of rows that meet two conditions.", _relabel_trigger, needs_groups=False
    ),
    "PT": Adversary("Plants a rare trigger and one label in 1% of rows.", _plant_trigger, needs_groups=False),
}
