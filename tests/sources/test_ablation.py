"""The ablation benchmark names pieces of the engine's text, so it must keep up with them."""

import numpy as np
import pytest

from assay_engine.sources.attacks.adversaries import attack
from benchmarks.sources_ablation import code_without, outcomes
from benchmarks.sources_data import deal, table
from benchmarks.sources_heuristics import HEURISTICS


@pytest.mark.parametrize("name", HEURISTICS)
def test_each_heuristic_can_be_switched_off(name):
    assert code_without(name) != HEURISTICS[name][0].__code__


def test_a_heuristic_that_is_off_changes_the_verdict_and_comes_back():
    rng = np.random.default_rng(0)
    sample = attack(deal(table("rare positives"), 5, 1, rng)[0], "PT", [0, 1], rng)
    for _ in range(2):
        usual, without = outcomes(sample, ["planted triggers"])
        assert (usual == "rejected").tolist() == [True, True, False, False, False]
        assert "rejected" not in without["planted triggers"]
