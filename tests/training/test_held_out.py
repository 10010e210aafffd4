import numpy as np
import pytest

from assay.schemas.training import AdversarialOptions, AolOptions
from assay_engine.job import Context
from assay_engine.training.job import run_adversarial, run_aol
from tests.training.samples import arrays


@pytest.mark.parametrize(("run", "schema"), [(run_aol, AolOptions), (run_adversarial, AdversarialOptions)])
def test_a_test_set_that_was_trained_on_cannot_pass(tmp_path, run, schema):
    y = np.arange(200) % 2
    x = (np.random.default_rng(0).normal(size=(200, 4)) + 6 * y[:, None]).astype(np.float32)
    data, options = arrays(tmp_path, x, y), schema(eps=[0.01], epochs=20, min_certified=0.5)
    outcome = run(data, options, Context(tmp_path), test=data)
    assert outcome.result.test.curve[-1].certified > 100
    assert [check.verdict for check in outcome.checks] == ["inconclusive"]
    assert "not held out" in outcome.headline
