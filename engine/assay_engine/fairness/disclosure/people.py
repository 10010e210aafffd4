"""Counting the people behind a figure. Without `--person`, each row is one."""

import numpy as np

from assay.schemas.fairness import LEAST_SHOWN
from assay_engine.fairness.groups.cells import Cells
from assay_engine.fairness.groups.shares import Codes, Mask, by_person, renumber, totals


def count_rows(slot: Codes, slots: int, cells: Cells) -> Codes:
    """[slots]. `slot` is [cells], with -1 for none."""
    return totals(slot + 1, cells.rows, slots + 1)[1:].astype(np.int64)


def count_people(slot: Codes, slots: int, cells: Cells) -> Codes:
    """As `count_rows`."""
    person = cells.design.person
    if person is None:
        return count_rows(slot, slots, cells)
    return np.bincount(by_person(person[slot >= 0], slot[slot >= 0], slots)[0], minlength=slots)


def too_few(people: Codes) -> Mask:
    return (people > 0) & (people < LEAST_SHOWN)


def some_people(slot: Codes, slots: int, cells: Cells) -> list[set[int]]:
    """Up to `LEAST_SHOWN` ids from each slot, which is enough to tell if a union of slots has that many."""
    if cells.design.weight is not None:
        slot = np.where(cells.design.weight > 0, slot, -1)
    person = cells.design.person
    if person is None:
        rows = np.minimum(count_rows(slot, slots, cells), LEAST_SHOWN).tolist()
        return [set(range(at * LEAST_SHOWN, at * LEAST_SHOWN + count)) for at, count in enumerate(rows)]
    ids = int(person.max()) + 1
    pairs = renumber(slot[slot >= 0].astype(np.int64) * ids + person[slot >= 0])[1]
    starts = np.searchsorted(pairs, np.arange(slots + 1) * ids)
    ends = np.minimum(starts[1:], starts[:-1] + LEAST_SHOWN)
    return [set((pairs[start:end] % ids).tolist()) for start, end in zip(starts[:-1], ends, strict=True)]


def merge_small_bins(people: list[set[int]]) -> list[int]:
    """For each bin, the first of the run that it joins, so that every run has `LEAST_SHOWN` people.

    If all the bins together have fewer, they are one run.
    """
    first: list[int] = []
    start, held = 0, set[int]()
    for at, own in enumerate(people):
        first.append(start)
        held |= own
        if len(held) >= LEAST_SHOWN:
            start, held = at + 1, set()
    return first[:start] + [first[start - 1] if start else 0] * (len(people) - start)
