import random

import pytest
import torch

from assay_engine.models.network.graph import sequential
from assay_engine.verification.lipschitz import norms
from assay_engine.verification.program import bands
from assay_engine.verification.program.operators import Window
from assay_engine.verification.program.program import pull_back
from tests.verification.networks import ARCHITECTURES, build, conv, examples, lowered, normal


def random_convolution(seed):
    torch.manual_seed(seed)
    pick = random.Random(seed).randint
    groups, pair = pick(1, 2), lambda low, high: (pick(low, high), pick(low, high))
    channels = groups * pick(1, 2)
    layer = conv(
        channels,
        groups * pick(1, 3),
        pair(1, 4),
        groups,
        stride=pair(1, 3),
        padding=pair(0, 3),
        dilation=pair(1, 2),
    )
    return sequential((channels, *pair(7, 9)), [layer])


def as_matrix(network):
    size = network.nodes[0].size
    return (network(torch.eye(size).double()) - network(torch.zeros(1, size).double())).flatten(1).T


@pytest.mark.parametrize("seed", range(40))
def test_a_convolution_its_transpose_and_its_norm_match_the_matrix(seed):
    network = random_convolution(seed)
    program, matrix = lowered(network), as_matrix(network)
    rows = normal(len(matrix), 5)
    found = pull_back(program.whole, rows, lambda position, coefficients: coefficients)
    torch.testing.assert_close(found, program.columns(rows.T @ matrix))
    x = normal(3, matrix.shape[1])
    torch.testing.assert_close(program.pre_activations(program.columns(x))[-1].T, network(x).flatten(1))
    assert norms.convolution_norm(network.nodes[1].layer, network.input_shape) >= torch.linalg.matrix_norm(
        matrix, 2
    )


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_lowering_keeps_the_function(name):
    network = build(name)
    program, (x, _) = lowered(network), examples(network, 20)
    torch.testing.assert_close(program.pre_activations(program.columns(x))[-1].T, network(x))


@pytest.mark.parametrize(
    "name", ["conv", "conv_geometry", "residual", "max_pool", "average_pool", "rearranging"]
)
def test_a_cone_holds_all_that_its_window_depends_on(name):
    program, pick = lowered(build(name)), random.Random(0).randrange
    for position, block in enumerate(program.blocks[1:], 1):
        for _ in range(4):
            top, left = pick(block.grid.height), pick(block.grid.width)
            window = Window(top, pick(top, block.grid.height) + 1, left, left + 1)
            cone, inside = program.cone(position, window), window.neurons(block.grid)
            rows = torch.zeros(block.grid.size, 2).double()
            rows[inside] = normal(len(inside), 2)
            whole = program.cone(position, block.grid.whole)
            expected, found = torch.zeros(2, program.blocks[0].grid.size, 2).double()
            for part, given, into in ((whole, rows, expected), (cone, rows[inside], found)):
                into[part.windows[0].neurons(program.blocks[0].grid)] = pull_back(part, given, lambda _, c: c)
            torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("work", [1, 1e10], ids=["Frobenius", "spectral"])
def test_a_rough_norm_is_still_a_bound(work, monkeypatch):
    monkeypatch.setattr(norms, "_MATRIX_WORK", work)
    for network in map(random_convolution, range(40)):
        layer = network.nodes[1].layer
        low, high = norms.norm_bracket(layer)
        assert high >= torch.linalg.matrix_norm(as_matrix(network), 2)
        assert low <= norms.convolution_norm(layer, network.input_shape) * (1 + 1e-9)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_bands_cut_down_to_some_neurons_are_that_part_of_the_matrix(name, monkeypatch):
    monkeypatch.setattr(bands, "_LEAST_NEURONS", 1)
    program = lowered(build(name))
    for position, block in enumerate(program.blocks[1:], 1):
        before = program.starts[position]
        rows, columns = ((torch.rand(size) < 0.7).nonzero()[:, 0] for size in (block.grid.size, before))
        sizes = [earlier.grid.size for earlier in program.blocks[:position]]
        expected = block.linear(torch.eye(before).double()[:, columns].split(sizes))[rows]
        found = torch.zeros_like(expected)
        for own, terms in bands.restricted(bands.bands(program, position), rows, columns):
            for read, weight in terms:
                found[own, read] += weight
        torch.testing.assert_close(found, expected)
