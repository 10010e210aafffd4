"""Each row's decision, kept in the report so that a later job on the same rows can be compared row by row."""

import base64
import hashlib
import hmac
from collections.abc import Sequence

import numpy as np

from assay.schemas.fairness import Decisions
from assay_engine.fairness.groups.shares import Mask
from assay_engine.fairness.inputs.grouping import Grouping
from assay_engine.fairness.inputs.outcomes import Outcomes

PAIRED_ROWS = 200_000
"""Past this the decisions would swell the report, and unpaired intervals are narrow anyway."""
SORTED_SWITCHES = 0.5
"""Of those in a random order. Another sort may also fall below, which only costs power."""
SECRET_RUNS = 128
"""Runs of alike rows, beyond those of a sorted table, that make the rows' order too hard to guess."""
NONCE_BYTES = 16


def record_decisions(
    outcomes: Outcomes, groupings: Sequence[Grouping], *, show_rows: bool, withheld: bool
) -> Decisions | None:
    """None if a group is `withheld` and the table is sorted, as the key would follow from its counts."""
    if not _can_pair(outcomes):
        return None
    if withheld:
        cells = _cells(outcomes, groupings)
        runs = np.count_nonzero(np.diff(cells).any(axis=0))
        if runs < np.unique(cells, axis=1).shape[1] + SECRET_RUNS:
            return None
    digest, key = _fingerprints(outcomes, groupings)
    bits = np.packbits(outcomes.prediction == outcomes.positive).tobytes()
    if show_rows:
        return Decisions(rows_sha256=digest, predictions=base64.b64encode(bits).decode())
    # Derived from the bits, so that a report is reproducible and different decisions share no keystream.
    nonce = hmac.digest(key, bits, "sha256")[:NONCE_BYTES]
    return Decisions(rows_sha256=digest, sealed=base64.b64encode(nonce + _cipher(key, nonce, bits)).decode())


def earlier_decisions(
    recorded: Decisions | None, outcomes: Outcomes, groupings: Sequence[Grouping]
) -> Mask | None:
    """Who the baseline predicted positive, if it saw the same rows."""
    if recorded is None or not _can_pair(outcomes):
        return None
    digest, key = _fingerprints(outcomes, groupings)
    if digest != recorded.rows_sha256:
        return None
    bits = base64.b64decode(recorded.sealed or recorded.predictions)
    if recorded.sealed:
        bits = _cipher(key, bits[:NONCE_BYTES], bits[NONCE_BYTES:])
    after = outcomes.prediction == outcomes.positive
    before = np.unpackbits(np.frombuffer(bits, np.uint8), count=len(after)).view(np.bool_)
    cells = _cells(outcomes, groupings)
    if (before != after).any() and all(_sorted_by_decision(cells, each) for each in (before, after)):
        return None
    return before


def _can_pair(outcomes: Outcomes) -> bool:
    few = len(outcomes.prediction) <= PAIRED_ROWS
    return few and len(outcomes.classes) == 2 and bool(outcomes.prediction.min() >= 0)


def _fingerprints(outcomes: Outcomes, groupings: Sequence[Grouping]) -> tuple[str, bytes]:
    """Two unrelated hashes of the labels, groups and weights: one to publish, and one as a key."""
    rows = repr([(each.columns, each.values) for each in groupings]).encode()
    rows += _cells(outcomes, groupings).astype("<i4").tobytes()
    if outcomes.design.weight is not None:
        rows += outcomes.design.weight.astype("<f8").tobytes()
    return hashlib.sha256(rows).hexdigest(), hashlib.sha3_256(rows).digest()


def _cipher(key: bytes, nonce: bytes, text: bytes) -> bytes:
    """XOR with a SHAKE-256 keystream, which is its own inverse."""
    stream = hashlib.shake_256(key + nonce).digest(len(text))
    return bytes(one ^ other for one, other in zip(text, stream, strict=True))


def _cells(outcomes: Outcomes, groupings: Sequence[Grouping]) -> np.ndarray:
    actual = np.where(outcomes.label < 0, -1, outcomes.label == outcomes.positive)
    return np.stack([actual, *(each.codes for each in groupings)])


def _sorted_by_decision(cells: np.ndarray, selected: Mask) -> bool:
    """Then a position is no identity: pairing would hide the decisions that changed, and pass too easily.

    Among n rows of one (label, groups) cell with k selected, a random order switches 2k(n − k)/n times.
    """
    order = np.lexsort(cells)
    same_cell, selected = (np.diff(cells[:, order]) == 0).all(axis=0), selected[order]
    cell = np.concatenate([[0], np.cumsum(~same_cell)])
    rows, hits = np.bincount(cell), np.bincount(cell, selected)
    switches = np.count_nonzero(np.diff(selected) & same_cell)
    return bool(switches < SORTED_SWITCHES * (2 * hits * (rows - hits) / rows).sum())
