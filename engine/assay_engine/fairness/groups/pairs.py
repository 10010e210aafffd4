"""Two groups at a time: the interval of each pair's gap or ratio, and which of the two is treated worse."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from assay.schemas.fairness import Gap, Pair, Rate
from assay_engine.fairness.groups import gaps
from assay_engine.fairness.groups.gaps import Estimates, GroupRates, column
from assay_engine.fairness.groups.shares import Floats, quotient
from assay_engine.fairness.inputs.outcomes import Outcomes
from assay_engine.stats.intervals import ALPHA


def differences(part: GroupRates, alpha: float = ALPHA) -> Estimates:
    """Of |pᵢ − pⱼ|, each [groups, groups]. Where a rate is undefined: NaN, 0 and 1."""
    least, most = gaps.filled_limits(part, alpha)
    value = np.abs(part.seen.value[:, None] - part.seen.value)
    low, high = gaps.difference_low(column(least), most), gaps.difference_high(column(most), least)
    return _bounded(value, np.maximum(low, low.T), np.maximum(high, high.T))


def shortfalls(part: GroupRates, alpha: float = ALPHA) -> Estimates:
    """As `differences`, of 1 − min(pᵢ / pⱼ, pⱼ / pᵢ): it grows as the two groups' impact ratio falls."""
    least, most = gaps.filled_limits(part, alpha)
    rate = part.seen.value
    ratio = quotient(np.minimum(rate[:, None], rate), np.maximum(rate[:, None], rate))
    low, high = gaps.ratio_low(column(least), most), gaps.ratio_high(column(most), least)
    return _bounded(1 - ratio, 1 - np.minimum(high, high.T), 1 - np.minimum(low, low.T))


def _bounded(value: Floats, low: Floats, high: Floats) -> Estimates:
    undefined = np.isnan(value)
    return value, np.where(undefined, 0, low.clip(0, value)), np.where(undefined, 1, high.clip(value, 1))


@dataclass(frozen=True)
class PairFinder:
    """Finds the two groups that differ most surely, for a gap or a change."""

    values: Sequence[list[str]]
    outcomes: Outcomes

    def clearest(self, parts: Sequence[GroupRates], limits: Sequence[Estimates]) -> Pair | None:
        """Of the pairs whose value is above 0, the one with the highest lower limit. Each part has `limits`.

        Where no limit is above 0, it is the pair whose value is the largest share of its upper limit.
        """
        best, found = -np.inf, None
        for part, (value, low, high) in zip(parts, limits, strict=True):
            certainty = np.where(value > 0, np.where(low > 0, low, quotient(value, high) - 1), -np.inf)
            if certainty.size and certainty.max() > best:
                best, at = certainty.max(), np.unravel_index(certainty.argmax(), certainty.shape)
                lower, higher = (
                    self.values[group] for group in sorted(map(int, at), key=lambda g: part.seen.value[g])
                )
                worse = {True: lower, False: higher, None: None}[self._more_is_better(part.rate, part.label)]
                found = Pair(
                    value=value[at],
                    low=low[at],
                    high=high[at],
                    rate=part.rate,
                    label=part.label,
                    higher=higher,
                    lower=lower,
                    worse=worse,
                )
        return found

    def gap(self, parts: Sequence[GroupRates]) -> Gap | None:
        gap = gaps.largest_gap(parts, self.values)
        if gap is None:
            return None
        return gap.model_copy(
            update={"clearest": self.clearest(parts, [differences(each) for each in parts])}
        )

    def impact_ratio(self, part: GroupRates) -> Gap | None:
        ratio = gaps.impact_ratio(part, self.values)
        pair = self.clearest([part], [shortfalls(part)])
        if ratio is None or pair is None:
            return ratio
        pair = pair.model_copy(update={"value": 1 - pair.value, "low": 1 - pair.high, "high": 1 - pair.low})
        return ratio.model_copy(update={"clearest": pair})

    def _more_is_better(self, rate: Rate, label: str | None) -> bool | None:
        """Worse is less of the favourable outcome; where that does not settle it, more errors."""
        if rate == "base_rate":
            return None
        outcomes = self.outcomes
        if outcomes.favourable is not None and rate not in ("precision", "accuracy"):
            if (label or outcomes.positive_name) == outcomes.classes[outcomes.favourable]:
                return True
            if len(outcomes.classes) == 2:
                return False
        return None if rate == "selection_rate" else rate != "false_positive_rate"
