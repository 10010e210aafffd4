"""Circular and skew orthogonal convolutions, against the singular values of their matrices."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from assay.schemas.limits import Limits
from assay_engine.models.loading import import_model
from assay_engine.models.network.graph import Node, connect
from assay_engine.models.network.layers import Add, Conv, Dense, GroupSort, Select
from assay_engine.verification.bounds.ellipsoids import gains
from assay_engine.verification.lipschitz import norms
from assay_engine.verification.lipschitz.global_bound import node_bounds
from tests.models.models import build
from tests.verification.networks import lowered, normal


def padding(shape, widths, source=0, mode="circular"):
    index = F.pad(torch.arange(math.prod(shape)).view(shape).double(), widths, mode=mode).long()
    return Node(Select(index.flatten()), (source,), tuple(index.shape))


def convolution(kernel, **geometry):
    return Conv(kernel, normal(len(kernel), 1, 1), **geometry)


def exact(network):
    size = network.nodes[0].size
    images = network.values(torch.cat([torch.zeros(1, size), torch.eye(size)]).double())[-1].flatten(1)
    return float(torch.linalg.matrix_norm(images[1:] - images[0], 2))


def bcop(channels, size):
    """An orthogonal matrix, times P + (I − P)·shift for `size` − 1 random projections P along each axis."""
    kernel = torch.linalg.qr(normal(channels, channels)).Q[..., None, None]
    for before, after in [((0, 1), (1, 0)), ((0, 0, 0, 1), (0, 0, 1, 0))] * (size - 1):
        basis = torch.linalg.qr(normal(channels, channels // 2)).Q
        kept = torch.einsum("ab,bchw->achw", basis @ basis.T, kernel)
        kernel = F.pad(kept, before) + F.pad(kernel - kept, after)
    return kernel


def cayley(channels, size):
    """The Cayley transform at each of `size` × `size` frequencies, as a kernel of that size."""
    spectrum = torch.fft.fft2(normal(channels, channels, 3, 3), s=(size, size)).permute(2, 3, 0, 1)
    skew, identity = spectrum - spectrum.mH, torch.eye(channels)
    return torch.fft.ifft2(torch.linalg.solve(identity + skew, identity - skew).permute(2, 3, 0, 1)).real


@pytest.mark.parametrize(
    ("kernel", "widths", "geometry"),
    [
        ((3, 2, 3, 3), (1, 1, 1, 1), {}),
        ((3, 2, 2, 4), (1, 2, 0, 1), {}),
        ((3, 2, 3, 3), (1, 1, 1, 1), {"stride": (2, 2)}),
        ((3, 2, 4, 5), (1, 2, 1, 0), {"stride": (3, 2)}),
        ((4, 1, 3, 3), (2, 2, 2, 2), {"dilation": (2, 2), "groups": 2}),
        ((3, 2, 9, 11), (5, 5, 4, 4), {}),
    ],
)
def test_a_circular_convolution_gets_its_exact_norm(kernel, widths, geometry):
    torch.manual_seed(0)
    network = connect(
        (2, 6, 8), [padding((2, 6, 8), widths), (convolution(normal(*kernel), **geometry), (1,))]
    )
    assert exact(network) <= node_bounds(network)[-1] <= exact(network) * (1 + 1e-6)


@pytest.mark.parametrize("work", [norms._CONVOLUTION_WORK, 1])
def test_no_padding_or_geometry_gets_a_bound_below_its_norm(work, monkeypatch):
    monkeypatch.setattr(norms, "_CONVOLUTION_WORK", work)
    torch.manual_seed(0)
    random = np.random.default_rng(0)
    for _ in range(150):
        shape = (2, *random.integers(5, 9, 2).tolist())
        pairs = (tuple(random.integers(*ends, 2).tolist()) for ends in ((1, 4), (1, 4), (1, 3), (0, 2)))
        size, stride, dilation, zeros = pairs
        mode = random.choice(["circular", "circular", "circular", "reflect", "replicate"])
        layer = convolution(normal(2, 2, *size), stride=stride, dilation=dilation, padding=zeros)
        network = connect(
            shape, [padding(shape, random.integers(5, size=4).tolist(), mode=mode), (layer, (1,))]
        )
        assert exact(network) <= node_bounds(network)[-1]
        assert exact(network) <= gains(lowered(network))[0][-1].axes.max()


@pytest.mark.parametrize(
    ("kernel", "widths", "geometry"),
    [
        (lambda: bcop(4, 3), (1, 1, 1, 1), {}),
        (lambda: cayley(4, 6), (2, 3, 2, 3), {}),
        (lambda: cayley(4, 3), (2, 2, 2, 2), {"dilation": (2, 2)}),
    ],
    ids=["bcop", "cayley", "eco"],
)
def test_a_network_of_orthogonal_layers_has_a_bound_of_one(kernel, widths, geometry):
    torch.manual_seed(0)
    steps, shape = [], (4, 6, 6)
    for at in range(0, 15, 3):
        steps += [padding(shape, widths, at), (convolution(kernel(), **geometry), (at + 1,))]
        steps.append((GroupSort(2, 72, descending=True), (at + 2,)))
    head = Dense(torch.linalg.qr(normal(144, 3)).Q.T, normal(3))
    network = connect(shape, [*steps, (head, (15,))])
    assert node_bounds(network)[-1] == pytest.approx(1, abs=1e-6)
    assert 1 <= gains(lowered(network))[1].diagonal().max().sqrt() < 1.02


def test_two_identity_convolutions_in_a_file_have_a_bound_of_one():
    body = (
        'a = Pad<mode="wrap">(x, by) b = Conv(a, w) c = Pad<mode="wrap">(b, by) d = Conv(c, w) y = Flatten(d)'
    )
    model = build(
        body, (1, 1, 4, 4), opset=19, by=[0, 0, 1, 1] * 2, w=np.pad([[[[1.0]]]], [(0, 0)] * 2 + [(1, 1)] * 2)
    )
    assert node_bounds(import_model(model, Limits()).network)[-1] == pytest.approx(1)


def series(kernels, *, circular):
    """x + k₁ ⋆ x + k₂ ⋆ k₁ ⋆ x + …, a term at a time."""
    steps, shape, term, total = [], (3, 5, 6), 0, 0
    for kernel in kernels:
        if circular:
            steps.append(padding(shape, (1, 1, 1, 1), term))
            term = len(steps)
        steps.append((convolution(kernel, padding=(0, 0) if circular else (1, 1)), (term,)))
        steps.append((Add(), (total, len(steps))))
        term, total = len(steps) - 1, len(steps)
    return connect(shape, steps)


def skew_kernel():
    kernel = normal(3, 3, 3, 3)
    return (kernel - kernel.transpose(0, 1).flip(2, 3)) / 10


@pytest.mark.parametrize("circular", [False, True])
def test_the_series_of_a_skew_orthogonal_convolution_has_a_bound_of_one(circular):
    torch.manual_seed(0)
    kernel = skew_kernel()
    network = series([(kernel / term).float().double() for term in range(1, 13)], circular=circular)
    assert exact(network) <= node_bounds(network)[-1] < 1.001


@pytest.mark.parametrize("circular", [False, True])
@pytest.mark.parametrize("noise", [0, 1e-4, 1e-1])
def test_no_series_gets_a_bound_below_its_norm(circular, noise):
    torch.manual_seed(0)
    for terms in [1, 2, 3, 4, 6, 9] * 2:
        kernel = skew_kernel()
        factors = normal(terms) if torch.rand(()) < 0.5 else 1 / torch.arange(1, terms + 1)
        kernels = [factor * (kernel + noise * normal(3, 3, 3, 3)) for factor in factors]
        network = series(kernels, circular=circular)
        assert exact(network) <= node_bounds(network)[-1]
