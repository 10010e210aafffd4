"""Small seeded runs of the coverage benchmark."""

import numpy as np
import pytest

from benchmarks.fairness_coverage import DEPENDENT, binomial, covered, group_rates, limits

TRIALS = 300


@pytest.mark.parametrize("sizes", [[30] * 12, [200] * 12])
def test_the_interval_of_a_fair_model_includes_zero(sizes):
    rng = np.random.default_rng(0)
    assert covered([limits([binomial(rng, sizes, 0.5)]) for _ in range(TRIALS)], 0) >= 0.95


@pytest.mark.parametrize("sampling", DEPENDENT)
def test_weighted_and_clustered_rates_are_covered(sampling):
    """Each trial is a group. Three standard errors are allowed below 95%."""
    group = np.repeat(np.arange(TRIALS), 200)
    unit, hit, design = DEPENDENT[sampling](np.random.default_rng(0), np.full(len(group), 0.3))
    low, high = group_rates(group[unit], TRIALS, hit, design).limits()
    assert np.mean((low <= 0.3) & (high >= 0.3)) >= 0.95 - 3 * np.sqrt(0.95 * 0.05 / TRIALS)
