import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from assay_engine.training.layers import AOLConv2d, AOLLinear, MaxMin, rescale_kernel, rescale_matrix

seeded = settings(max_examples=80, derandomize=True, deadline=None)


@st.composite
def weights(draw, *sides):
    """Any scale, with zero columns, zero rows and equal entries: where a bound is tight or divides by 0."""
    shape = [draw(st.integers(1, side)) for side in sides]
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**16)))
    weight = torch.randn(shape, generator=generator, dtype=torch.float64)
    weight = draw(st.sampled_from([weight, weight.abs(), weight.sign(), torch.ones_like(weight)]))
    weight[:, sorted(draw(st.sets(st.integers(0, shape[1] - 1))))] = 0
    weight[sorted(draw(st.sets(st.integers(0, shape[0] - 1), max_size=2)))] = 0
    return weight * 10.0 ** draw(st.integers(-8, 8))


def operator_norm(function, *shape):
    """The largest singular value of a linear map's whole matrix."""
    basis = torch.eye(torch.Size(shape).numel(), dtype=torch.float64).view(-1, *shape)
    return float(torch.linalg.matrix_norm(function(basis).detach().flatten(1), 2))


@seeded
@given(weights(9, 9))
def test_a_dense_layer_never_stretches(weight):
    layer = AOLLinear(weight.shape[1], weight.shape[0], bias=False)
    layer.weight = nn.Parameter(weight)
    assert operator_norm(layer, weight.shape[1]) <= 1 + 1e-12
    layer(torch.ones(1, weight.shape[1], dtype=torch.float64)).sum().backward()
    assert layer.weight.grad.isfinite().all()


@seeded
@given(weights(4, 4, 4, 4), st.integers(4, 7), st.integers(0, 3), st.integers(1, 2))
def test_a_rescaled_kernel_never_stretches(kernel, side, padding, stride):
    def convolve(x):
        return nn.functional.conv2d(x, rescale_kernel(kernel), padding=padding, stride=stride)

    assert operator_norm(convolve, kernel.shape[1], side, side + 1) <= 1 + 1e-12


@pytest.mark.parametrize(
    ("inputs", "outputs", "size"), [(2, 4, 3), (4, 2, 3), (3, 3, 5), (3, 3, 1), (2, 2, 2)]
)
def test_a_convolution_starts_at_norm_one_and_stays_within_it(inputs, outputs, size):
    torch.manual_seed(0)
    layer = AOLConv2d(inputs, outputs, size, bias=False).double()
    assert operator_norm(layer, inputs, 5, 5) == pytest.approx(1, abs=1e-5)
    nn.init.uniform_(layer.weight, 0, 50)
    assert 0.5 < operator_norm(layer, inputs, 5, 5) <= 1


def test_the_rescaling_is_the_published_formula():
    # PᵀP = [[10, 14], [14, 20]], whose columns sum to 24 and 34.
    rescaled = rescale_matrix(torch.tensor([[1.0, 2.0], [3.0, 4.0]]))
    torch.testing.assert_close(
        rescaled, torch.tensor([[1 / 24**0.5, 2 / 34**0.5], [3 / 24**0.5, 4 / 34**0.5]])
    )


@pytest.mark.parametrize("shape", [(6, 6), (3, 8), (8, 3)])
def test_an_orthogonal_weight_loses_nothing(shape):
    torch.manual_seed(0)
    singular = torch.linalg.svdvals(rescale_matrix(AOLLinear(*shape).weight * 7))
    torch.testing.assert_close(singular, torch.ones(min(shape)))


def test_mixed_precision_leaves_the_rescaling_alone():
    torch.manual_seed(0)
    matrix, kernel = torch.randn(8, 8), torch.randn(4, 4, 3, 3)
    with torch.autocast("cpu", torch.bfloat16):
        inside = rescale_matrix(matrix), rescale_kernel(kernel)
    assert torch.equal(inside[0], rescale_matrix(matrix))
    assert torch.equal(inside[1], rescale_kernel(kernel))


def test_max_min_sorts_pairs_across_the_halves():
    assert MaxMin()(torch.tensor([[1.0, 5.0, 3.0, -2.0]])).tolist() == [[3, 5, 1, -2]]
    with pytest.raises(ValueError, match="even number of channels"):
        MaxMin()(torch.zeros(1, 3))
