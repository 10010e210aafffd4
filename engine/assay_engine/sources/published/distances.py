"""The three distances between sources, in closed form (Iofinova, Konstantinov and Lampert, TMLR 2022).

disc and disp are each the largest value of |Σ_i v·h(x) − Σ_j v·h(x)| over classifiers h, where v are signed
row weights. The witness h is the weighted least-squares fit, w = (G_i + G_j + λI)⁻¹(b_i − b_j) with
G = Σ|v|·xxᵀ and b = Σv·x, so a source is read once for G and b and once to score every witness.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np

from assay_engine.data.threads import on_all_cores
from assay_engine.sources.features.sample import Ints, Sample, cap_codes, one_hot
from assay_engine.stats import Floats

RIDGE = 1e-3
MAX_CLASSES = 32
MAX_GROUPS = 6
# Only the sign of a witness's score is used, and it converges early. A smaller residual is slower, and nearer
# to an exact solve (sources_speed pairs).
RESIDUAL = 0.11
LEAST_STEPS, MAX_STEPS = 5, 40
# The iteration is fastest a little above the mean eigenvalue, which is 1.
SHIFT = 1.2
TIE_BREAK = 1e-5
TILE_ELEMENTS = 2**18
SCORE_ELEMENTS = 2**20


@dataclass(frozen=True)
class Matrices:
    """Each (sources, sources), symmetric, with a zero diagonal."""

    disc: Floats
    disp: Floats | None
    disb: Floats | None

    @property
    def total(self) -> Floats:
        return self.disc if self.disp is None or self.disb is None else self.disc + self.disp + self.disb


def distance_matrices(sample: Sample) -> Matrices:
    groups = cap_codes(sample.groups, MAX_GROUPS)
    members = one_hot(groups)
    inputs = np.hstack([sample.features, members - members.mean(0), np.ones((len(groups), 1), np.float32)])
    disc = _discrepancy(sample, inputs)
    if members.shape[1] == 0:
        return Matrices(disc, None, None)
    disp = np.max([_disparity(sample, inputs, member) for member in members.T], axis=0)
    shares = _counts(sample, groups) / sample.sizes[:, None]
    disb = np.abs(shares[:, None] - shares[None]).sum(2) / 2
    return Matrices(disc, disp, disb)


def _counts(sample: Sample, codes: Ints) -> Ints:
    values = int(codes.max()) + 1
    return np.array([np.bincount(codes[sample.rows_of(i)], minlength=values) for i in range(sample.sources)])


def _discrepancy(sample: Sample, inputs: Floats) -> Floats:
    """|accuracy on i − accuracy on j| of the classifier fitted to be right on i and wrong on j."""
    labels = cap_codes(sample.labels, MAX_CLASSES)
    weights = np.repeat(1 / sample.sizes, sample.sizes).astype(np.float32)[:, None]
    if labels.max() <= 1:
        signed = weights * (2 * labels[:, None] - 1).astype(np.float32)
        return _largest_difference(sample, inputs, signed, offset=weights[:, 0] * (labels == 0))

    def accuracy(scores: Floats, rows: slice) -> Floats:
        return np.asarray(weights[rows, 0] @ (scores.argmax(2) == labels[rows, None]))

    targets = one_hot(labels)
    signed = weights * (targets - np.float32(1 / targets.shape[1]))
    # The witness of (j, i) is that of (i, j) negated, which with several classes is another classifier.
    own, other = _score(sample, inputs, signed, weights[:, 0], accuracy, both_signs=True)
    return _symmetric(own - other.T)


def _disparity(sample: Sample, inputs: Floats, member: Floats) -> Floats:
    """|parity gap on i − parity gap on j| of one group against the rest. An absent group's rate is 0."""
    inside = np.repeat(np.add.reduceat(member, sample.bounds[:-1], dtype=np.float64), sample.sizes)
    outside = np.repeat(sample.sizes, sample.sizes) - inside
    signed = member / np.maximum(inside, 1) - (1 - member) / np.maximum(outside, 1)
    return _largest_difference(
        sample, inputs, signed.astype(np.float32)[:, None], offset=np.zeros(len(member))
    )


def _largest_difference(sample: Sample, inputs: Floats, signed: Floats, offset: Floats) -> Floats:
    """The difference between two sources of Σ(offset + v·h) for a binary h, or for 1 − h if that is more."""

    def selected(scores: Floats, rows: slice) -> Floats:
        return signed[rows, 0] @ (scores[:, :, 0] > 0).astype(np.float32)

    own, _ = _score(sample, inputs, signed, np.abs(signed[:, 0]), selected, both_signs=False)
    starts = sample.bounds[:-1]
    base = np.add.reduceat(offset, starts, dtype=np.float64)[:, None]
    total = np.add.reduceat(signed[:, 0], starts, dtype=np.float64)[:, None]
    return _symmetric((base + own) - (base + total - own).T)


def _symmetric(differences: Floats) -> Floats:
    distances = np.maximum(np.abs(differences), np.abs(differences.T))
    np.fill_diagonal(distances, 0)
    return distances


def _score(
    sample: Sample,
    inputs: Floats,
    signed: Floats,
    weights: Floats,
    measure: Callable[[Floats, slice], Floats],
    *,
    both_signs: bool,
) -> tuple[Floats, Floats]:
    """At [i, j], `measure` on source i of the witness w_ij, and of −w_ij = w_ji if `both_signs`."""
    count, (_, width), outputs = sample.sources, inputs.shape, signed.shape[1]
    grams, moments, basis = _systems(sample, inputs, signed, weights)
    own, other = np.zeros((2, count, count))
    # Where two sources agree exactly the score is 0 ± rounding, and both must read it the same way.
    tilt = TIE_BREAK * np.arange(1, outputs + 1, dtype=np.float32)

    def score(source: int, partners: slice, witnesses: Floats) -> None:
        stacked, end = witnesses.reshape(-1, width).T, sample.bounds[source + 1]
        step = max(1, SCORE_ELEMENTS // stacked.shape[1])
        for start in range(sample.bounds[source], end, step):
            rows = slice(start, min(start + step, end))
            scores = (inputs[rows] @ stacked).reshape(rows.stop - start, -1, outputs)
            own[source, partners] += measure(scores, rows)
            if both_signs:
                other[source, partners] += measure(-scores, rows)

    def fill(tile: tuple[slice, slice]) -> None:
        left, right = tile
        solved = solve_pairs(steps[left], steps[right], moments[left, None] - moments[None, right])
        witnesses = (solved.reshape(-1, width) @ basis.T).reshape(solved.shape)
        firsts, seconds = np.arange(count)[left], np.arange(count)[right]
        witnesses[..., -1] += np.sign(firsts[:, None] - seconds)[..., None] * tilt
        for source, row in zip(firsts, witnesses, strict=True):
            score(source, right, row)
        if left != right:
            for source, column in zip(seconds, witnesses.swapaxes(0, 1), strict=True):
                score(source, left, -column)

    side = max(8, int((TILE_ELEMENTS / moments[0].size) ** 0.5))
    bands = [slice(first, first + side) for first in range(0, count, side)]
    steps = np.concatenate(list(on_all_cores(lambda band: cayley(grams[band]), bands)))
    list(on_all_cores(fill, combinations_with_replacement(bands, 2)))
    return own, other


def _systems(
    sample: Sample, inputs: Floats, signed: Floats, weights: Floats
) -> tuple[Floats, Floats, Floats]:
    """Each source's G + λI/2 and b, in the basis where the mean of those matrices is I, and that basis."""
    width = inputs.shape[1]
    grams = np.empty((sample.sources, width, width), np.float32)

    def read(source: int) -> Floats:
        rows = sample.rows_of(source)
        scaled = inputs[rows] * np.sqrt(weights[rows, None])
        grams[source] = scaled.T @ scaled
        return signed[rows].T @ inputs[rows]

    moments = np.array(list(sample.each(read)))
    grams += np.float32(RIDGE / 2) * np.eye(width, dtype=np.float32)
    eigenvalues, vectors = np.linalg.eigh(grams.mean(0, dtype=np.float64))
    basis = (vectors / np.sqrt(eigenvalues)).astype(np.float32)
    return basis.T @ grams @ basis, moments @ basis, basis


def cayley(grams: Floats) -> Floats:
    """Q = (cI − G)(cI + G)⁻¹ for each G, with c = SHIFT. It shortens every vector, as G is positive."""
    identity = np.eye(grams.shape[-1], dtype=grams.dtype)
    return np.asarray(2 * SHIFT * np.linalg.inv(grams + SHIFT * identity) - identity)


def solve_pairs(left: Floats, right: Floats, targets: Floats) -> Floats:
    """Solve (G_i + G_j)·w[i, j, k] = targets[i, j, k] for all i, j, k, given each side's `cayley`.

    Peaceman and Rachford's iteration, t = b + Q_j·s and s = b + Q_i·t, converges from any start, and
    w = (s + t − b)/2c. No pair's matrix is formed: a step is one matrix product per source.
    """

    def times(matrices: Floats, vectors: Floats) -> Floats:
        return (vectors.reshape(len(matrices), -1, vectors.shape[-1]) @ matrices).reshape(vectors.shape)

    first, goal = targets * ((1 + SHIFT) / 2), RESIDUAL**2 * np.vdot(targets, targets)
    for step in range(1, MAX_STEPS + 1):
        second = targets + times(right, first.swapaxes(0, 1)).swapaxes(0, 1)
        change, first = first, times(left, second)
        first += targets
        change -= first
        if step >= LEAST_STEPS and np.vdot(change, change) <= goal:
            break
    return np.asarray((first + second - targets) / (2 * SHIFT))
