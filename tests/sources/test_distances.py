import numpy as np
import pytest

from assay_engine.sources.attacks.adversaries import attack
from assay_engine.sources.features.sample import Sample, clean_votes
from assay_engine.sources.published import distances
from assay_engine.sources.published.distances import cayley, distance_matrices, solve_pairs
from assay_engine.sources.published.rules import flea, icml2020, icml2020_thresholds
from benchmarks.sources_data import sample_of
from benchmarks.sources_speed import pair_distances
from tests.sources.bundles import loans


def by_hand(kinds, labels, groups, bounds):
    """Rows whose one-hot kind lets a linear classifier give each kind any class."""
    features = np.eye(max(kinds) + 1, dtype=np.float32)[kinds]
    return Sample(features, features > 0, np.array(labels), np.array(groups), np.array(bounds))


def test_every_pair_is_solved():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(7, 40, 6))
    grams, targets = rows.swapaxes(1, 2) @ rows / 40, rng.normal(size=(3, 4, 2, 6))
    exact = np.linalg.solve((grams[:3, None] + grams[None, 3:])[:, :, None], targets[..., None])[..., 0]
    solved = solve_pairs(cayley(grams[:3]), cayley(grams[3:]), targets)
    assert np.linalg.norm(solved - exact) < 0.02 * np.linalg.norm(exact)


def test_matrices_match_logistic_fits_of_each_pair():
    sample = sample_of(loans((900, 700, 1100, 800)), "repaid", "sex", "source")
    rng = np.random.default_rng(0)
    sample = attack(attack(sample, "FL", [0], rng), "FP", [1], rng)
    matrices = distance_matrices(sample)
    for pair in zip(*np.triu_indices(4, 1), strict=True):
        ours = matrices.disc[pair], matrices.disp[pair], matrices.disb[pair]
        assert ours == pytest.approx(pair_distances(sample, *pair), abs=0.02)
    assert matrices.disc[0, 2] > 0.45


@pytest.mark.parametrize(("labels", "expected"), [([1, 0, 1, 0], 1), ([0, 1, 0, 1], 0), ([0, 1, 1, 0], 0.5)])
def test_disc_of_two_classes(labels, expected):
    sample = by_hand([0, 1, 2, 3] * 2, [0, 1, 0, 1, *labels], [0] * 8, [0, 4, 8])
    matrices = distance_matrices(sample)
    assert matrices.disc == pytest.approx(np.array([[0, expected], [expected, 0]]))
    assert matrices.disp is None


def test_disc_of_three_classes():
    # The sources agree on one kind in three, so a classifier can be right on two more of one's rows.
    sample = by_hand([0, 1, 2] * 2, [0, 1, 2, 0, 2, 1], [0] * 6, [0, 3, 6])
    assert distance_matrices(sample).disc[0, 1] == pytest.approx(2 / 3)


def test_disp_and_disb():
    # Predicting the kind has a parity gap of 1 in the first source and of -1 in the second.
    sample = by_hand([0, 1, 0, 0, 0, 1], [0] * 6, [0, 1, 1, 1, 1, 0], [0, 2, 6])
    matrices = distance_matrices(sample)
    assert (matrices.disp[0, 1], matrices.disb[0, 1]) == pytest.approx((2, 0.25))


def test_tiles_do_not_change_the_matrices(monkeypatch):
    sample = sample_of(loans((80,) * 19), "repaid", "sex", "source")
    monkeypatch.setattr(distances, "RESIDUAL", 1e-5)
    whole = distance_matrices(sample).total
    monkeypatch.setattr(distances, "TILE_ELEMENTS", 1)
    monkeypatch.setattr(distances, "SCORE_ELEMENTS", 300)
    assert np.abs(distance_matrices(sample).total - whole).mean() < 1e-3


@pytest.mark.parametrize(
    ("sources", "max_bad", "clean"), [(5, None, 3), (4, None, 3), (5, 0.2, 4), (100, 0.29, 71), (3, 0, 3)]
)
def test_clean_votes(sources, max_bad, clean):
    assert clean - 1 < clean_votes(sources, max_bad) <= clean


def test_published_rules_take_the_quantile_at_the_clean_count():
    # The two bad sources are nearer to each other than any two clean ones are.
    places = np.array([0, 0.1, 0.2, 1, 1.01])
    apart = np.abs(places[:, None] - places)
    assert flea(apart, np.ones(5), 3).kept.tolist() == [True, True, True, False, False]
    assert icml2020(apart, np.full((5, 5), 0.15), np.ones(5), 3).kept.tolist() == [
        False,
        True,
        False,
        False,
        False,
    ]


def test_icml2020_threshold():
    # √((80(1 + ln 200) + 8 ln 400) / 1000)
    assert icml2020_thresholds(np.full(5, 1000), 10)[0, 1] == pytest.approx(0.7428, abs=1e-4)
