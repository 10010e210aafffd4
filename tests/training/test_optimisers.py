import pytest
import torch

from assay_engine.training.learning.optimisers import Adam, OrthogonalDescent


def test_adam_agrees_with_its_definition_on_transposed_gradients():
    torch.manual_seed(0)
    weight, mean, square = torch.zeros(3, 4), 0, 0
    adam, expected = Adam([weight], scale=2.0), torch.zeros(3, 4)
    for step in (1, 2, 3):
        gradient = torch.randn(4, 3).T
        adam.step([gradient], torch.tensor(0.05))
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
        expected -= 0.1 * mean / (1 - 0.9**step) / (square / (1 - 0.99**step)).sqrt()
    torch.testing.assert_close(weight, expected)


@pytest.mark.parametrize("shape", [(3, 8), (8, 3)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_orthogonal_descent_solves_procrustes(shape, dtype):
    torch.manual_seed(0)
    target = torch.randn(shape)
    weight = torch.nn.init.orthogonal_(torch.empty(shape))[None]
    descent = OrthogonalDescent([weight], dtype)
    for rate in torch.linspace(0.2, 0, 150):
        descent.step([-target[None]], rate)
    left, _, right = torch.linalg.svd(target, full_matrices=False)
    torch.testing.assert_close(weight[0], left @ right, atol=0.03, rtol=0)
    torch.testing.assert_close(torch.linalg.svdvals(weight[0]), torch.ones(3), atol=0.01, rtol=0)


def test_a_zero_gradient_moves_nothing():
    weight = torch.eye(4)[None]
    OrthogonalDescent([weight], torch.float32).step([torch.zeros(1, 4, 4)], torch.tensor(0.1))
    assert torch.equal(weight[0], torch.eye(4))
