import pytest
import torch

from assay_engine.attack.counterexamples import Counterexamples
from assay_engine.attack.pgd import pgd
from assay_engine.attack.region import Region


@pytest.mark.parametrize("norm", ["l2", "linf"])
def test_pgd_reaches_a_linear_models_worst_point(norm):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(6, 2))
    x, y = torch.full((5, 2, 3), 0.5), torch.zeros(5, dtype=torch.int64)
    direction = (model[1].weight[1] - model[1].weight[0]).detach().view(2, 3)
    worst = x + 0.2 * (direction.sign() if norm == "linf" else direction / direction.norm())
    reached = ((pgd(model, x, y, Region(norm, 0.0, 1.0), eps=0.2, steps=20) - x) * direction).sum((1, 2))
    # On the sphere, steps of 2.5·eps in all leave a small angle.
    assert reached.tolist() == pytest.approx(((worst - x) * direction).sum((1, 2)).tolist(), rel=0.05)
    assert model[1].weight.grad is None
    far = pgd(model, x, y, Region(norm, 0.0, 1.0), eps=50, steps=3)
    assert 0 <= far.min() < far.max() <= 1


def test_only_what_the_file_gets_wrong_is_recorded():
    verdicts = torch.tensor([1, 0, -1])
    found = Counterexamples(torch.zeros(3, dtype=torch.int64), Region("l2", 0.0, 1.0), lambda x: verdicts)
    x, delta = torch.full((3, 2), 0.5), torch.tensor([[0.0, 3.0]] * 3)
    assert found.offer(torch.arange(3), x, delta).tolist() == [True, False, False]
    assert found.distance.tolist() == [0.5, torch.inf, torch.inf]
    assert found.inputs[0].tolist() == [0.5, 1.0]
    assert not found.offer(torch.arange(3), x, torch.full((3, 2), 0.4)).any()
