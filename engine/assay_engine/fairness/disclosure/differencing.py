"""Differencing attacks: the few people whose outcomes follow from a linear combination of shown totals.

A stratum is a set of rows that every total takes whole or not at all. With M the 0/1 matrix of totals by
strata, a reader can compute vᵀx for the strata's outcomes x and any v in the row space of M. That discloses
if the strata on which v is not 0 have fewer than `LEAST_SHOWN` people.
"""

from collections.abc import Sequence

import numpy as np

from assay.schemas.fairness import LEAST_SHOWN
from assay_engine.fairness.disclosure.people import too_few
from assay_engine.fairness.groups.shares import Codes, Floats, Mask

MOST_TOTALS = 1000
"""Solving them together is cubic."""
MOST_SETS = 200_000
"""Of one size. Past it, only the sets of fewer strata are searched."""
ZERO = 1e-8


def disclosed_strata(partitions: Sequence[Codes], people: Codes) -> Mask | None:
    """[strata], or None with too many totals. A partition gives each stratum's total, or -1 for none."""
    from scipy import sparse

    small = too_few(people)
    # A large stratum that is a total by itself can be subtracted from the others, and drops out.
    unsolved = people > 0
    for total in partitions:
        unsolved &= small | (total < 0) | (np.bincount(total + 1)[total + 1] > 1)
    blocks = []
    for total in partitions:
        strata = np.flatnonzero(unsolved & (total >= 0))
        names, line = np.unique(total[strata], return_inverse=True)
        blocks.append(sparse.csr_array((np.ones(len(line)), (line, strata)), (len(names), len(people))))
    matrix = sparse.vstack(blocks, format="csr")
    if matrix.shape[0] > MOST_TOTALS:
        return None
    on_small, on_large = matrix[:, np.flatnonzero(small)], matrix[:, np.flatnonzero(~small)]

    # The combinations that cancel on every large stratum, then an orthonormal basis of what they leave.
    values, vectors = np.linalg.eigh((on_large @ on_large.T).toarray())
    cancelling = vectors[:, values < ZERO]
    values, vectors = np.linalg.eigh(cancelling.T @ ((on_small @ on_small.T) @ cancelling))
    basis = on_small.T @ (cancelling @ (vectors[:, values > ZERO] / np.sqrt(values[values > ZERO])))
    reached = (basis**2).sum(1) > ZERO
    strata = np.flatnonzero(small)[reached]
    disclosed = np.zeros(len(people), bool)
    disclosed[strata[_in_small_supports(basis[reached], people[strata])]] = True
    return disclosed


def _in_small_supports(basis: Floats, people: Codes) -> Mask:
    """The strata of each least set of too few people that holds the support of a vector in the span.

    A set T does so exactly if the projection onto the span, restricted to T, has the eigenvalue 1.
    """
    found: Mask = (basis**2).sum(1) > 1 - ZERO
    sets = np.arange(len(people))[:, None]
    for _ in range(LEAST_SHOWN - 2):
        room = LEAST_SHOWN - 1 - people[sets].sum(1)
        open_ = (room > 0) & ~found[sets].any(1)
        sets, room = sets[open_], room[open_]
        if not len(sets) or max(len(sets), len(people)) * len(people) > 20 * MOST_SETS:
            break
        at, added = np.nonzero((np.arange(len(people)) > sets[:, -1:]) & (people <= room[:, None]) & ~found)
        if len(at) > MOST_SETS:
            break
        sets = np.column_stack([sets[at], added])
        projection = (basis @ basis.T)[sets[:, :, None], sets[:, None, :]]
        # No eigenvalue is above the trace.
        possible = np.trace(projection, axis1=1, axis2=2) > 1 - ZERO
        found[sets[possible][np.linalg.eigvalsh(projection[possible])[:, -1] > 1 - ZERO]] = True
    return found
