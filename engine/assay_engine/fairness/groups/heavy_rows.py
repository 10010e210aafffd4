"""The heaviest row that each group's sample may lack.

Where a rare stratum weighs much, a small sample often holds none of it, and then looks evenly weighted and
far too precise. The rest of the table shows that such rows exist.
"""

import numpy as np

from assay_engine.fairness.groups.shares import Codes, Design, Floats, by_person, quotient

LEAST_CHANCE = 1e-3
"""If it is less likely than this that heavier rows all fell elsewhere, the group's weights simply differ."""


def heaviest_rows(group: Codes, groups: int, design: Design) -> Floats:
    """[groups], from a design of single rows. `group` is [rows], with -1 for none.

    It is the weight of the group's own heaviest row, or person. Of N in the table, n are in the group and
    k are heavier than all of those, which has the chance (1 − n/N)ᵏ if weights do not depend on the group.
    Unless that rules it out, the group takes the heaviest weight of the k, but no more than their total
    times n / (N − n): the weight that such rows would be expected to have in a sample of its size.
    """
    slot: Codes = group.astype(np.intp) + 1
    weight = np.ones(len(slot)) if design.weight is None else design.weight
    if design.person is not None:
        slot, (weight,) = by_person(design.person, slot, groups + 1, weight)
    own = np.zeros(groups + 1)
    np.maximum.at(own, slot, weight)
    inside = np.bincount(slot, weight > 0, groups + 1)
    outside = inside.sum() - inside
    rising = np.sort(weight)
    heavier = len(rising) - np.searchsorted(rising, own, "right")
    their_total = np.append(0, np.cumsum(rising[::-1]))[heavier]
    by_chance = quotient(outside, inside + outside, 0.0) ** heavier >= LEAST_CHANCE
    expected = np.minimum(own.max(), quotient(their_total * inside, outside, 0.0))
    return np.maximum(own, np.where(by_chance, expected, 0))[1:]
