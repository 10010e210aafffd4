"""Limits on the largest difference, and the smallest ratio, between any two groups' rates.

Each pair's limits come from its two groups' Clopper–Pearson limits by MOVER (Zou and Donner). The limit that
can pass a gate needs no correction for the number of pairs: it errs only if the limit of the one truly
extreme pair does. The limit that can fail a gate errs if any pair's does, so it divides α among them all.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from assay.schemas.fairness import Gap, Rate
from assay_engine.fairness.groups.shares import Codes, Floats, Mask, Shares
from assay_engine.stats.intervals import ALPHA

Estimates = tuple[Floats, Floats, Floats]
"""Value, low and high."""


@dataclass(frozen=True)
class GroupRates:
    """One rate of every group."""

    rate: Rate
    seen: Shares
    least: Shares
    most: Shares
    """What the rate would be with the missing predictions filled in to lower it, and to raise it."""
    label: str | None = None

    def take(self, groups: Codes | Mask) -> Self:
        return replace(
            self, seen=self.seen.take(groups), least=self.least.take(groups), most=self.most.take(groups)
        )

    def grown(self, factor: Floats) -> Self:
        return replace(
            self, seen=self.seen.grown(factor), least=self.least.grown(factor), most=self.most.grown(factor)
        )

    @property
    def open(self) -> bool:
        """Whether missing predictions could move the rate."""
        return bool((self.most.hits != self.least.hits).any() or (self.most.total != self.least.total).any())

    @property
    def comparable(self) -> bool:
        return int(self.seen.defined.sum()) >= 2


def with_limits(shares: Shares, alpha: float = ALPHA) -> Estimates:
    return shares.value, *shares.limits(alpha)


def filled_limits(part: GroupRates, alpha: float = ALPHA) -> tuple[Estimates, Estimates]:
    """Of `least` and `most`, which are the same unless predictions are missing."""
    least = with_limits(part.least, alpha)
    return least, with_limits(part.most, alpha) if part.open else least


def difference_high(first: Estimates, second: Estimates) -> Floats:
    """The upper limit of p − q: (p − q) + √((u_p − p)² + (q − l_q)²). Negate and swap for the lower."""
    (p, _, p_high), (q, q_low, _) = first, second
    limit: Floats = p - q + np.sqrt((p_high - p) ** 2 + (q - q_low) ** 2)
    return limit


def difference_low(first: Estimates, second: Estimates) -> Floats:
    return -difference_high(second, first)


def ratio_low(first: Estimates, second: Estimates) -> Floats:
    """The lower limit of p / q, by MOVER on the log scale. A share of 0 has no log: then it is l_p / u_q."""
    with np.errstate(divide="ignore", invalid="ignore"):
        log_low = difference_low(_logs(first), _logs(second))
        return np.where((first[0] > 0) & (second[0] > 0), np.exp(log_low), first[1] / second[2])


def ratio_high(first: Estimates, second: Estimates) -> Floats:
    with np.errstate(divide="ignore"):
        return 1 / ratio_low(second, first)


def _logs(limits: Estimates) -> Estimates:
    return np.log(limits[0]), np.log(limits[1]), np.log(limits[2])


def column(limits: Estimates) -> Estimates:
    """Shaped [groups, 1], so that it pairs with every group of another."""
    return limits[0][:, None], limits[1][:, None], limits[2][:, None]


def distinct_pairs(matrix: Floats) -> Floats:
    return matrix[~np.eye(len(matrix), dtype=bool)]


def divided_alpha(parts: Sequence[GroupRates]) -> float:
    defined = [int(np.count_nonzero(part.seen.defined)) for part in parts]
    return ALPHA / max(1, sum(count * (count - 1) // 2 for count in defined))


def complete(parts: Sequence[GroupRates]) -> bool:
    return all(part.comparable and part.seen.defined.all() for part in parts)


def gap_low(parts: Sequence[GroupRates]) -> float:
    """The largest gap is at least this, whatever the missing predictions. An undefined rate only adds."""
    alpha, low = divided_alpha(parts), 0.0
    for part in parts:
        if part.comparable:
            least, most = filled_limits(part.take(part.seen.defined), alpha)
            low = max(low, float(difference_low(column(least), most).max()))
    return low


def gap_high(parts: Sequence[GroupRates]) -> float:
    """The largest gap is at most this, whatever the missing predictions. With a rate undefined, 1."""
    if not complete(parts):
        return 1.0
    pairs = (difference_high(column(most), least) for least, most in map(filled_limits, parts))
    return min(1.0, max(float(distinct_pairs(matrix).max()) for matrix in pairs))


def impact_low(part: GroupRates) -> float:
    """The smallest ratio is at least this, whatever the missing predictions. With a rate undefined, 0."""
    if not complete([part]):
        return 0.0
    least, most = filled_limits(part)
    return float(distinct_pairs(ratio_low(column(least), most)).min())


def impact_high(part: GroupRates) -> float:
    if not part.comparable:
        return 1.0
    least, most = filled_limits(part.take(part.seen.defined), divided_alpha([part]))
    return min(1.0, float(ratio_high(column(most), least).min()))


def _extremes(part: GroupRates) -> tuple[int, int]:
    """The groups with the highest and the lowest rate: two different ones, even if all are equal."""
    defined = np.flatnonzero(part.seen.defined)
    order = defined[np.argsort(-part.seen.value[defined], kind="stable")]
    return int(order[0]), int(order[-1])


def _spread(part: GroupRates) -> float:
    return float(np.nanmax(part.seen.value) - np.nanmin(part.seen.value))


def largest_gap(parts: Sequence[GroupRates], values: Sequence[list[str]]) -> Gap | None:
    """None unless, for some class, every rate that the metric needs is defined in two groups."""
    lacking = {part.label for part in parts if not part.comparable}
    if all(part.label in lacking for part in parts):
        return None
    widest = max((part for part in parts if part.comparable), key=_spread)
    value = _spread(widest)
    return _gap(widest, values, value, gap_low(parts), gap_high(parts))


def impact_ratio(part: GroupRates, values: Sequence[list[str]]) -> Gap | None:
    """None with fewer than two groups, or if nobody has the outcome."""
    if not part.comparable or not part.seen.hits.any():
        return None
    value = float(np.nanmin(part.seen.value) / np.nanmax(part.seen.value))
    return _gap(part, values, value, impact_low(part), impact_high(part))


def _gap(part: GroupRates, values: Sequence[list[str]], value: float, low: float, high: float) -> Gap:
    highest, lowest = _extremes(part)
    return Gap(
        value=value,
        low=min(low, value),
        high=max(high, value),
        rate=part.rate,
        label=part.label,
        highest=values[highest],
        lowest=values[lowest],
    )
