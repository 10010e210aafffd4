"""Gates as tests. With ASSAY_URL and ASSAY_API_KEY they use that service; without, an embedded one."""

import pandas as pd
import pytest

import assay


@pytest.fixture(scope="session")
def client():
    with assay.Client() as client:
        yield client


def test_most_digits_are_certified(client):
    report = client.robustness("model.onnx", "test.npz", eps="36/255", min_certified=0.6)
    assert report.verdict == "pass", report.headline


@pytest.mark.parametrize("metric", ["demographic_parity", "equalized_odds"])
def test_decisions_are_fair_between_the_sexes(client, metric):
    decisions = pd.read_csv("decisions.csv")
    report = client.fairness(
        decisions, label="label", prediction="prediction", protected="sex", max_gap={metric: 0.1}
    )
    # Not `!= "fail"`: an inconclusive audit has not shown that the model is fair.
    assert report.verdict == "pass", report.headline
