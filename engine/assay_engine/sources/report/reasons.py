"""How a source differs from the kept ones, as a sentence in the user's own column names."""

from dataclasses import dataclass
from functools import cached_property, partial, reduce

import numpy as np

from assay.schemas.fairness import LEAST_SHOWN
from assay_engine.data.table.categories import Categories
from assay_engine.sources.consensus.calibrated import Calibrated
from assay_engine.sources.detectors.evidence import LOCAL, SHORTFALL
from assay_engine.sources.features.prepared import Prepared
from assay_engine.sources.features.sample import Ints, Mask
from assay_engine.stats import Floats

MAX_VALUES = 64
NAMED = 5
# A sentence about all rows is easier to check than one about some, and both than one about a model.
PLAIN_WEIGHT, MODEL_WEIGHT = 2.0, 0.4


@dataclass(frozen=True)
class _Role:
    """The label or the protected column, by its commonest values."""

    column: Categories
    codes: Ints

    @cached_property
    def values(self) -> Ints:
        return np.argsort(-np.bincount(self.codes), kind="stable")[:MAX_VALUES]

    def says(self, code: int) -> str:
        labels = self.column.labels
        if code < len(labels) and self.column.counts[code] < LEAST_SHOWN:
            return f"{self.column.column} has a rare value"
        return f"{self.column.column} is {labels[code] if code < len(labels) else 'missing'}"


class Explainer:
    """Searches simple rates for the one that best tells a source from the pool that judged it."""

    def __init__(self, prepared: Prepared, verdict: Calibrated) -> None:
        self._prepared, self._verdict = prepared, verdict
        self._sample, self._pool = prepared.sample, verdict.evidence.pool
        self._roles = {"label": _Role(prepared.label, self._sample.labels)}
        if prepared.protected is not None:
            self._roles["group"] = _Role(prepared.protected, self._sample.groups)
        self._pooled: dict[str, Floats] = {}

    def explain(self, source: int) -> str:
        block = self._verdict.blocks[source]
        if block == LOCAL:
            return self._localised(source)
        if block == SHORTFALL:
            return self._shortfall(source)
        roles = [role for role in self._roles if block == "cells" or block.startswith(role)]
        candidates = [self._best_rate(source, role) for role in roles]
        if "label" in roles and self._agreements is not None:
            candidates.append(self._agreement(source, self._agreements))
        return max(candidates)[1]

    def compared(self, source: int) -> str:
        """What was tested, of a source in which nothing was found."""
        prepared, others = self._prepared, self._others(source)
        roles = " and ".join(role.column.column for role in self._roles.values())
        names = sorted(feature.column for feature in prepared.features) or ["x"]
        given = ", ".join(names[:NAMED]) + f" and {len(names) - NAMED:,} more" * (len(names) > NAMED)
        subject = f"The shares of {roles}"
        if self._sample.features.size:
            subject += f", and how {'they follow' if len(self._roles) > 1 else 'it follows'} from {given},"
        return (
            f"{subject} differ no more than chance from the {self._sample.sizes[others].sum():,} rows of "
            f"{others.sum():,} other source{'s' * int(others.sum() != 1)}."
        )

    def _others(self, source: int) -> Mask:
        return np.asarray(self._pool & (np.arange(len(self._pool)) != source))

    def _tally(self, role: str, source: int) -> Floats:
        """(1 + values, 1 + conditions): counts of rows, in all and by value, in all and by condition."""
        rows = self._sample.rows_of(source)
        always = np.ones((rows.stop - rows.start, 1), bool)
        marks = {name: one.codes[rows, None] == one.values for name, one in self._roles.items()}
        values = np.hstack([always, marks.pop(role)], dtype=np.float32)
        conditions = np.hstack([always, *marks.values(), self._sample.conditions[rows]], dtype=np.float32)
        return (values.T @ conditions).astype(np.float64)

    def _best_rate(self, source: int, role: str) -> tuple[float, str]:
        if role not in self._pooled:
            self._pooled[role] = reduce(np.add, self._sample.each(partial(self._tally, role), self._pool))
        own = self._tally(role, source)
        rest = self._pooled[role] - own * self._pool[source]
        scores = _squared_z(own[1:], own[0], rest[1:], rest[0]) * (own[1:] * rest[0] > rest[1:] * own[0])
        scores[:, 0] *= PLAIN_WEIGHT
        scores[:, own[0] < LEAST_SHOWN] = 0
        value, condition = np.unravel_index(scores.argmax(), scores.shape)
        others = [one.says(code) for name, one in self._roles.items() if name != role for code in one.values]
        where = ["", *others, *self._prepared.encoded.wording][condition]
        claim = self._roles[role].says(int(self._roles[role].values[value]))
        cells = own[value + 1, condition], own[0, condition], rest[value + 1, condition], rest[0, condition]
        return float(scores[value, condition]), _sentence(where, claim, *cells)

    @cached_property
    def _agreements(self) -> Ints | None:
        """For each source, the rows whose label the pool's fit predicts."""
        predictions, labels = self._verdict.evidence.embedding.predictions, self._verdict.counts.labels
        if not predictions.size:
            return None
        predicted = predictions.argmax(1) if predictions.shape[1] > 1 else predictions[:, 0] > 0.5
        return np.add.reduceat(predicted == labels, self._sample.bounds[:-1], dtype=np.int64)

    def _agreement(self, source: int, hits: Ints) -> tuple[float, str]:
        sizes, others = self._sample.sizes, self._others(source)
        cells = np.array([hits[source], sizes[source], hits[others].sum(), sizes[others].sum()], float)
        claim = f"{self._prepared.label.column} agrees with a model of the other sources"
        return MODEL_WEIGHT * float(_squared_z(*cells)), _sentence("", claim, *cells)

    def _shortfall(self, source: int) -> str:
        class_counts, cell = self._verdict.class_counts, self._verdict.evidence.short_of[source]
        claim = self._roles["label"].says(int(class_counts.labels[cell]))
        if class_counts.groups[cell] >= 0:
            claim = f"{self._roles['group'].says(int(class_counts.groups[cell]))} and {claim}"
        counts, sizes, others = class_counts.counts[:, cell], self._sample.sizes, self._others(source)
        return _sentence("", claim, counts[source], sizes[source], counts[others].sum(), sizes[others].sum())

    def _localised(self, source: int) -> str:
        counts, finding = self._verdict.counts, self._verdict.evidence.findings[source]
        groups = [self._roles["group"].says(code) for code in counts.groups]
        wording = [*groups, *self._prepared.encoded.wording]
        where = " and ".join(dict.fromkeys(wording[side[finding.pair]] for side in counts.pairs))
        rows = counts.rows_meeting(finding.pair)
        owners = np.searchsorted(self._sample.bounds, rows, side="right") - 1
        own, rest = rows[owners == source], rows[self._others(source)[owners]]
        labels = self._sample.labels
        label = int(np.bincount(labels[own][counts.labels[own] == finding.label]).argmax())
        cells = np.sum(labels[own] == label), len(own), np.sum(labels[rest] == label), len(rest)
        return _sentence(where, self._roles["label"].says(label), *cells)


def _squared_z(hits: Floats, rows: Floats, other_hits: Floats, other_rows: Floats) -> Floats:
    """Pearson's χ² of two proportions; 0 where either is undefined."""
    total, marked = rows + other_rows, hits + other_hits
    spread = rows * other_rows * marked * (total - marked)
    return np.asarray(total * (hits * other_rows - other_hits * rows) ** 2 / np.maximum(spread, 1))


def _sentence(where: str, claim: str, hits: float, rows: float, other_hits: float, other_rows: float) -> str:
    if rows < LEAST_SHOWN:
        return f"It differs in fewer than {LEAST_SHOWN} rows, too few to describe."
    own, other = hits / max(rows, 1), other_hits / max(other_rows, 1)
    digits = int(np.searchsorted([-0.02, -0.002], -abs(own - other)))
    elsewhere = f"against {other:.{digits}%} elsewhere"
    if other_rows < LEAST_SHOWN:
        elsewhere = f"and {'hardly any' if other_rows else 'no'} kept source has such rows"
    if where:
        return f"Where {where}, {claim} in {own:.{digits}%} of {rows:,.0f} rows, {elsewhere}."
    return f"{claim} in {own:.{digits}%} of rows, {elsewhere}."
