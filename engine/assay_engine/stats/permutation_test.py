"""A two-sample permutation test of a difference in means, with its null distribution in closed form.

The statistic is a ridge-regularised Hotelling's T². Its distribution over random splits of the pooled rows is
approximated by the gamma law with the same first three cumulants (Pearson type III), so none is drawn.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaincc, gammainccinv

from assay_engine.stats import Floats

NARROW = 8
# As shares of the mean eigenvalue. With less ridge, one row in a rare direction of a wide block makes its
# source significant; with more, low-variance directions lose power (sources_trust false_alarms and attacks).
NARROW_RIDGE, WIDE_RIDGE = 0.03, 0.3
LEAST_RIDGE = 1e-3
# A block in which the pool does not vary is judged as if it had this much of one χ² direction.
LEAST_VARIANCE = 0.5
KERNEL_ROWS = 256
POWER_Z = 0.8416  # The normal quantile of four in five.


@dataclass(frozen=True)
class PermutationNull:
    """The law of T = m·‖mean difference‖² for whitened rows f drawn from one pool, with q = ‖f‖²."""

    whitener: Floats
    rows: Floats
    """A sample of f."""
    powers: tuple[float, float, float]
    """Σl, Σl² and Σl³ over the eigenvalues of f's covariance."""
    variance_of_q: float
    cross_term: float
    """6‖E[q̃f]‖² + 12 Cov(q, Σl·f²) + 4 E[(f·f′)³], with q̃ = q − E q."""
    skew_of_q: float

    def _gamma(self, size: Floats) -> tuple[Floats, Floats, Floats]:
        """Shape, scale and shift of the gamma law with T's first three cumulants at effective size m."""
        size = np.maximum(size, 1)
        first, second, third = self.powers
        variance = 2 * second * (1 - 1 / size) + self.variance_of_q / size
        skew = 8 * third * np.maximum((size - 1) * (size - 2), 0) + (size - 1) * self.cross_term
        skew = (skew + self.skew_of_q) / size**2
        # Rows with bounded norms give lighter tails than a χ²; assuming the χ²'s errs on the safe side.
        variance, skew = np.maximum(variance, 2 * second), np.maximum(skew, 8 * third)
        scale = skew / (2 * variance)
        return variance / scale**2, scale, first - variance / scale

    def _tail(self, statistic: Floats, size: Floats) -> Floats:
        shape, scale, shift = self._gamma(size)
        return np.asarray(gammaincc(shape, np.maximum(statistic - shift, 0) / scale))

    def p_values(self, differences: Floats, size: Floats) -> Floats:
        """P(T ≥ m·‖difference‖²) for (sources, width) whitened differences.

        Three cumulants understate the far tail where a few rare rows make the difference. So the χ² tail
        is also read at Bennett's deviance T·2h(u)/u², h(u) = (1 + u)ln(1 + u) − u, with u the difference
        times the rows' third moment over their squared variance along it. That is the likelihood ratio
        of a Poisson count with the same skew. The larger p-value is returned.
        """
        lengths = np.linalg.norm(differences, axis=1)
        statistic = size * lengths**2
        p_values = self._tail(statistic, size)
        small = np.flatnonzero((p_values < 0.02) & (lengths > 0))
        along = (differences[small] / lengths[small, None]).astype(np.float32) @ self.rows.T
        squares = along * along
        skew = np.einsum("sr,sr->s", squares, along) / len(self.rows) / (squares.mean(1) ** 2 + 1e-6)
        excess = np.maximum(lengths[small] * skew, 1e-4)
        deviance = statistic[small] * 2 * ((1 + excess) * np.log1p(excess) - excess) / excess**2
        p_values[small] = np.maximum(p_values[small], self._tail(deviance, np.full(len(small), 1e12)))
        return p_values

    def detectable(self, size: Floats, level: float) -> Floats:
        """The effect e seen 4 times in 5, where T has mean κ₁ + m·e² and variance κ₂ + 4m·e²·Σl²/Σl."""
        shape, scale, shift = self._gamma(size)
        gap = shift + scale * gammainccinv(shape, level) - self.powers[0]
        slope = 2 * POWER_Z**2 * self.powers[1] / self.powers[0]
        signal = gap + slope + np.sqrt(slope**2 + 2 * gap * slope + POWER_Z**2 * shape * scale**2)
        return np.asarray(np.sqrt(signal / size))


def fit_null(rows: Floats) -> PermutationNull:
    """The null of the pool from which (rows, width) is a random sample, in random order."""
    count, width = rows.shape
    centred = rows - rows.mean(0, dtype=np.float64).astype(np.float32)
    spectrum, vectors = np.linalg.eigh((centred.T @ centred).astype(np.float64) / count)
    spectrum = np.maximum(spectrum, 0)
    ridge = max((NARROW_RIDGE if width <= NARROW else WIDE_RIDGE) * spectrum.mean(), LEAST_RIDGE)
    whitener = (vectors / np.sqrt(spectrum + ridge)).astype(np.float32)
    eigenvalues = spectrum / (spectrum + ridge)
    whitened = centred @ whitener
    norms, weighted = np.stack([np.ones(width), eigenvalues]).astype(np.float32) @ (whitened * whitened).T
    excess = norms - norms.mean()
    half = min(KERNEL_ROWS, count // 2)
    kernel = whitened[:half] @ whitened[half : 2 * half].T
    cross = 6 * np.sum((excess @ whitened / count) ** 2) + 12 * (excess @ weighted) / count
    cross += 4 * max(np.sum(kernel * kernel * kernel) / max(half, 1) ** 2, 0)
    first, second, third = (float(max(np.sum(eigenvalues**k), LEAST_VARIANCE**k)) for k in (1, 2, 3))
    squares = excess * excess
    skew = float(squares @ excess) / count
    return PermutationNull(
        whitener, whitened, (first, second, third), float(squares.mean()), float(cross), skew
    )
