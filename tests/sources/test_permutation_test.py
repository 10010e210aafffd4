"""The closed-form tests, against the permutations that they stand for."""

import numpy as np
import pytest
from scipy.stats import hypergeom, ncx2

from assay_engine.stats.hypergeometric import log_tail
from assay_engine.stats.permutation_test import fit_null

ROWS, DRAWS = 4_000, 20_000
POOLS = {
    "normal": lambda rng: rng.normal(size=(ROWS, 12)) @ rng.normal(size=(12, 12)),
    "skewed": lambda rng: rng.exponential(size=(ROWS, 1)) ** 2,
    "rare cells": lambda rng: np.eye(4)[rng.choice(4, ROWS, p=[0.7, 0.28, 0.015, 0.005])],
}


def null_p_values(kind, size):
    rng = np.random.default_rng(0)
    null = fit_null(POOLS[kind](rng).astype(np.float32))
    means = sum(null.rows[rng.integers(ROWS, size=DRAWS)] for _ in range(size)) / size
    return null.p_values(means, np.full(DRAWS, float(size)))


@pytest.mark.parametrize("kind", POOLS)
@pytest.mark.parametrize("size", [5, 40, 200])
def test_small_p_values_are_no_commoner_than_they_say(kind, size):
    p_values = null_p_values(kind, size)
    assert np.mean(p_values < 0.01) < 0.015
    assert np.mean(p_values < 0.001) < 0.002


def test_p_values_are_uniform_for_normal_rows():
    p_values = null_p_values("normal", 40)
    assert [np.mean(p_values < level) for level in (0.5, 0.05, 0.01)] == pytest.approx(
        [0.5, 0.05, 0.01], rel=0.2
    )


@pytest.mark.parametrize("width", [1, 6])
def test_the_detectable_effect_is_seen_four_times_in_five(width):
    null = fit_null(np.random.default_rng(0).normal(size=(ROWS, width)).astype(np.float32))
    effect = null.detectable(np.array([500.0]), 1e-3)[0]
    assert ncx2.sf(ncx2.isf(1e-3, width, 0), width, 500 * effect**2) == pytest.approx(0.8, abs=0.05)


@pytest.mark.parametrize("counts", [(10, 10, 30, 100), (70, 100, 3_000, 10_000), (5, 40, 6, 5_000)])
def test_the_scan_bounds_the_hypergeometric_tail_closely(counts):
    hits, draws, marked, total = counts
    exact = hypergeom.logsf(hits - 1, total, marked, draws)
    assert exact - 1e-6 <= log_tail(*np.array(counts, float)) <= exact + 0.05
