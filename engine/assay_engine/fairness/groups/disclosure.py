"""What a report withholds unless `--show-rows` is given, so that it holds no one person's outcome."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Self

import numpy as np

from assay.schemas.fairness import LEAST_SHOWN, Attribute, Gap, Group, Metric
from assay_engine.fairness.groups.cells import Cells
from assay_engine.fairness.groups.shares import Codes, Mask, by_person, totals
from assay_engine.fairness.inputs.grouping import Grouping

MOST_SOLVED = 1000
"""Withheld groups past which sums are only checked one at a time, as solving them together is cubic."""
WITHHELD = (
    f"A group under {LEAST_SHOWN} rows or people, or one from which such a group could be worked out, needs "
    "--show-rows."
)
OTHERS_ONLY = (
    "Gaps, ratios and curves are among the groups that are shown, and a gap's interval allows for any rates "
    "in the rest. The gates count the actual rates."
)


@dataclass(frozen=True)
class Disclosure:
    withheld: list[Mask]
    """For each attribute, the groups whose outcomes are not shown."""
    omitted: list[Mask]
    """For each protected column, the groups whose rows are in no shown figure of any attribute."""

    @classmethod
    def of_everything(cls, groupings: Sequence[Grouping]) -> Self:
        withheld = [np.zeros(len(each.values), bool) for each in groupings]
        return cls(
            withheld,
            [own.copy() for each, own in zip(groupings, withheld, strict=True) if len(each.parts) == 1],
        )

    def omits(self, codes: Sequence[Codes]) -> Mask | bool:
        """Which entries are omitted, given their code in each protected column."""
        found: Mask | bool = False
        for groups, own in zip(self.omitted, codes, strict=True):
            if groups.any():
                found = found | np.append(groups, False)[own]
        return found


def plan_disclosure(groupings: Sequence[Grouping], cells: Cells) -> Disclosure:
    """Withhold the small groups, and what would give one away. `cells` has the protected columns first.

    Every protected column's groups add up to the same total. So where a column's small groups are together
    still small, their rows are left out of the other columns' figures too.
    """
    plan = Disclosure.of_everything(groupings)
    codes = cells.columns[: len(plan.omitted)]
    present = [_sizes(each, codes, cells, False)[0] > 0 for each in groupings]
    while True:
        omitted = plan.omits(codes)
        rows, people = zip(*(_sizes(each, codes, cells, omitted) for each in groupings), strict=True)
        small = [(own > 0) & (own < LEAST_SHOWN) for own in people]
        exposed = [at for at in range(len(codes)) if 0 < people[at][small[at]].sum() < LEAST_SHOWN]
        if len(codes) == 1 or not exposed:
            break
        plan.omitted[exposed[0]] |= small[exposed[0]]
    withheld = _with_complements(
        groupings, np.concatenate(small), np.concatenate(rows), np.concatenate(people)
    )
    for own, chosen, had_rows, left in zip(plan.withheld, withheld, present, rows, strict=True):
        own |= chosen | (had_rows & (left == 0))
    return plan


def _sizes(
    grouping: Grouping, codes: Sequence[Codes], cells: Cells, omitted: Mask | bool
) -> tuple[Codes, Codes]:
    """Each group's rows and people."""
    groups, person = len(grouping.values), cells.design.person
    group = np.where(omitted, -1, grouping.combine([codes[at] for at in grouping.positions]))
    rows = totals(group + 1, cells.rows, groups + 1)[1:].astype(np.int64)
    if person is None:
        return rows, rows
    return rows, np.bincount(by_person(person[group >= 0], group[group >= 0], groups)[0], minlength=groups)


def _with_complements(groupings: Sequence[Grouping], small: Mask, rows: Codes, people: Codes) -> list[Mask]:
    """Complementary suppression. The arrays run over the groups of all attributes.

    While a sum would give away one withheld group, or several that together are still small, its smallest
    other intersection is withheld too.
    """
    counts = [len(each.values) for each in groupings]
    ends = np.cumsum(counts)[:-1]
    spare = (rows > 0) & np.repeat([len(each.parts) > 1 for each in groupings], counts)
    sums = list(_sums(groupings, np.split(np.arange(len(rows)), ends))) if small.any() else []
    # Rows of a whole that lack another value are in no intersection, and are never shown.
    unknown = [rows[members[0]] - rows[members[1:]].sum() for members in sums]
    exact = [members for members, rest in zip(sums, unknown, strict=True) if not rest]
    withheld = small.copy()

    def add_smallest(members: Codes) -> bool:
        choices = members[spare[members] & ~withheld[members]]
        if len(choices):
            withheld[choices[rows[choices].argmin()]] = True
        return bool(len(choices))

    added = bool(sums)
    while added:
        added = False
        for members, rest in zip(sums, unknown, strict=True):
            hidden = people[members[withheld[members]]]
            if len(hidden) and (hidden.sum() + rest < LEAST_SHOWN or (len(hidden) == 1 and not rest)):
                added |= add_smallest(members)
        if not added and ((solved := _solvable(exact, withheld)) & small).any():
            added = add_smallest(np.concatenate([members for members in exact if solved[members].any()]))
    return np.split(withheld, ends)


def _solvable(sums: Sequence[Codes], withheld: Mask) -> Mask:
    """The withheld groups that several sums together give away: their axis is outside the null space."""
    solved, count = np.zeros_like(withheld), int(withheld.sum())
    if count <= MOST_SOLVED:
        position, normal = np.cumsum(withheld) - 1, np.zeros((count, count))
        for members in sums:
            signs = np.append(-1, np.ones(len(members) - 1))[withheld[members]]
            at = position[members[withheld[members]]]
            normal[np.ix_(at, at)] += np.outer(signs, signs)
        values, vectors = np.linalg.eigh(normal)
        solved[withheld] = (vectors[:, values < 1e-8] ** 2).sum(1) < 1e-8
    return solved


def _sums(groupings: Sequence[Grouping], positions: Sequence[Codes]) -> Iterator[Codes]:
    """The position of a group, then those of the intersections that it is split into."""
    for (whole, wholes), (crossing, cells) in permutations(zip(groupings, positions, strict=True), 2):
        if set(whole.positions) < set(crossing.positions):
            axes = [crossing.positions.index(position) for position in whole.positions]
            grid = cells.reshape([len(part.labels) for part in crossing.parts])
            lines = np.moveaxis(grid, axes, range(len(axes))).reshape(len(wholes), -1)
            yield from np.column_stack([wholes, lines])


def withhold(whole: Attribute, rest: Attribute, withheld: Mask) -> Attribute:
    """`rest` is the audit without the withheld and omitted rows. Of `whole`, it is given only the sizes."""
    gated = any(hidden and not group.excluded for group, hidden in zip(whole.groups, withheld, strict=True))

    def groups(sized: Sequence[Group], shown: Sequence[Group]) -> list[Group]:
        return [
            _blank(own) if hidden else _resized(other, own)
            for own, other, hidden in zip(sized, shown, withheld, strict=True)
        ]

    def widened(gaps: dict[Metric, Gap | None]) -> dict[Metric, Gap | None]:
        return {
            name: gap.model_copy(update={"high": 1.0}) if gap and gated else gap for name, gap in gaps.items()
        }

    classes = [
        shown.model_copy(update={"groups": groups(sized.groups, shown.groups), "gaps": widened(shown.gaps)})
        for sized, shown in zip(whole.classes, rest.classes, strict=True)
    ]
    ratio = rest.impact_ratio
    return rest.model_copy(
        update={
            "unknown_rows": whole.unknown_rows,
            "groups": groups(whole.groups, rest.groups),
            "gaps": widened(rest.gaps),
            "impact_ratio": ratio.model_copy(update={"low": 0.0}) if ratio and gated else ratio,
            "classes": classes,
            "reasons": rest.reasons | ({"gaps": OTHERS_ONLY} if gated else {}),
        }
    )


def _resized(shown: Group, sized: Group) -> Group:
    sizes = sized.model_dump(include={"rows", "missing_predictions", "missing_labels"})
    return shown.model_copy(update=sizes | {"withheld_rows": sized.rows - shown.rows})


def _blank(group: Group) -> Group:
    return Group(
        values=group.values,
        rows=group.rows,
        missing_predictions=group.missing_predictions,
        missing_labels=group.missing_labels,
        excluded=group.excluded,
        withheld=True,
        tp=None,
        fp=None,
        tn=None,
        fn=None,
        selected=None,
        rates=dict.fromkeys(group.rates),
        reasons={"outcomes": WITHHELD},
    )


def without_small_bins(attribute: Attribute) -> Attribute:
    """A calibration bin of one row is that person's score and label."""

    def trimmed(group: Group) -> Group:
        if group.calibration is None:
            return group
        bins = [each for each in group.calibration.bins if each.rows >= LEAST_SHOWN]
        return group.model_copy(update={"calibration": group.calibration.model_copy(update={"bins": bins})})

    return attribute.model_copy(update={"groups": list(map(trimmed, attribute.groups))})
