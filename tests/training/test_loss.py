import math

import pytest
import torch

from assay_engine.training.learning.loss import MarginLoss


def test_two_classes_give_a_softplus_of_the_missing_lead():
    loss = MarginLoss()(torch.tensor([[2.0, 1.0]]), torch.tensor([0]))
    assert float(loss) == pytest.approx(0.25 * math.log1p(math.exp((math.sqrt(2) - 1) / 0.25)))


def test_with_a_head_the_lead_is_a_radius():
    # The rows are 5 apart and the lead is 10: a radius of 2.
    head = torch.tensor([[0.0, 0.0], [3.0, 4.0]], requires_grad=True)
    loss = MarginLoss(offset=1.5, temperature=0.5)(torch.tensor([[1.0, 11.0]]), torch.tensor([1]), head)
    assert loss.item() == pytest.approx(0.5 * math.log1p(math.exp((1.5 - 2) / 0.5)))
    loss.backward()
    assert head.grad.isfinite().all()
