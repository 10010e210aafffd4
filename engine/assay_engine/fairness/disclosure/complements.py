"""Complementary suppression: the intersections to withhold so that no total discloses a small group."""

from collections.abc import Iterator, Sequence
from itertools import permutations

import numpy as np

from assay.schemas.fairness import LEAST_SHOWN
from assay_engine.fairness.disclosure.differencing import MOST_TOTALS, ZERO
from assay_engine.fairness.groups.shares import Codes, Mask
from assay_engine.fairness.inputs.grouping import Grouping


def with_complements(groupings: Sequence[Grouping], small: Mask, rows: Codes, people: Codes) -> list[Mask]:
    """The `small` groups and their complements, by attribute. The arrays run over all attributes' groups.

    While a sum would disclose one withheld group, or several that with its unknown rows are still small,
    its smallest other intersection is withheld too.
    """
    counts = [len(each.values) for each in groupings]
    ends = np.cumsum(counts)[:-1]
    suppressible = (rows > 0) & np.repeat([len(each.parts) > 1 for each in groupings], counts)
    sums = list(_sums(groupings, np.split(np.arange(len(rows)), ends)))
    # Rows of a group that lack another column's value are in no intersection.
    unknown = [rows[members[0]] - rows[members[1:]].sum() for members in sums]
    exact = [members for members, rest in zip(sums, unknown, strict=True) if not rest]
    withheld = small.copy()

    def add_smallest(members: Codes) -> bool:
        choices = members[suppressible[members] & ~withheld[members]]
        if len(choices):
            withheld[choices[rows[choices].argmin()]] = True
        return bool(len(choices))

    added = bool(sums)
    while added:
        added = False
        for members, rest in zip(sums, unknown, strict=True):
            hidden = people[members[withheld[members]]]
            if 0 < hidden.sum() + rest < LEAST_SHOWN or (len(hidden) == 1 and not rest):
                added |= add_smallest(members)
        if not added and small.any() and ((solved := _solvable(exact, withheld)) & small).any():
            added = add_smallest(np.concatenate([members for members in exact if solved[members].any()]))
    return np.split(withheld, ends)


def _solvable(sums: Sequence[Codes], withheld: Mask) -> Mask:
    """The withheld groups that several sums together disclose: their axis is outside the null space."""
    solved, count = np.zeros_like(withheld), int(withheld.sum())
    if count <= MOST_TOTALS:
        position, normal = np.cumsum(withheld) - 1, np.zeros((count, count))
        for members in sums:
            signs = np.append(-1, np.ones(len(members) - 1))[withheld[members]]
            at = position[members[withheld[members]]]
            normal[np.ix_(at, at)] += np.outer(signs, signs)
        values, vectors = np.linalg.eigh(normal)
        solved[withheld] = (vectors[:, values < ZERO] ** 2).sum(1) < ZERO
    return solved


def _sums(groupings: Sequence[Grouping], positions: Sequence[Codes]) -> Iterator[Codes]:
    """The position of a group, then those of the intersections that it is split into."""
    for (whole, wholes), (crossing, cells) in permutations(zip(groupings, positions, strict=True), 2):
        if set(whole.positions) < set(crossing.positions):
            axes = [crossing.positions.index(position) for position in whole.positions]
            grid = cells.reshape([len(part.labels) for part in crossing.parts])
            lines = np.moveaxis(grid, axes, range(len(axes))).reshape(len(wholes), -1)
            yield from np.column_stack([wholes, lines])
