import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from assay.schemas.limits import Limits
from assay_engine.job import InputFile
from assay_engine.models.loading import import_model, load_model
from assay_engine.models.network import layers
from assay_engine.models.network.graph import Node, connect, sequential
from assay_engine.training.export import PLAIN_ACTIVATIONS, to_onnx
from assay_engine.training.standardisation import Standardisation
from tests.needs import reference

SHAPE = (4, 5, 6)


def random(*shape):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(sum(shape)))


def assert_same_function(network):
    model = to_onnx(network, Standardisation(torch.tensor(0.5), torch.tensor(2.0)))
    onnx.checker.check_model(model, full_check=True)
    x = random(3, *network.input_shape)
    (logits,) = onnxruntime.InferenceSession(model.SerializeToString()).run(
        None, {"input": x.float().numpy()}
    )
    np.testing.assert_allclose(
        logits, network(2 * x - 1).flatten(1).numpy(), atol=1e-4 * np.abs(logits).max()
    )
    assert not import_model(model, Limits()).network.opaque


LAYERS = [
    *(layers.Activation(kind) for kind in [*PLAIN_ACTIVATIONS, "silu", "gelu_tanh"]),
    layers.Activation("leaky_relu", 0.3),
    layers.Activation("elu", 0.7),
    layers.Activation("clip", -0.5, float("inf")),
    layers.PRelu(random(4, 1, 1)),
    layers.Affine(random(4, 1, 1), random(4, 5, 6)),
    layers.Dense(random(3, 120), random(3)),
    layers.Conv(random(6, 2, 3, 2), random(6, 1, 1), (2, 1), (1, 2), (1, 2), 2),
    layers.Conv(random(2, 4, 3, 3), random(2, 5, 6), padding=(1, 1)),
    layers.MaxPool((2, 3), (1, 2), (0, 1, 1, 0)),
    layers.AvgPool((2, 3), (1, 3), random(5, 2).abs() + 1, (1, 0, 0, 1)),
    layers.Pad((1, 2, 3, 0)),
    layers.Pad((0, 0, 0, 1, 2, 0)),
    layers.Select(torch.tensor([7, 7, 100, 0])),
    layers.Select(torch.arange(120).view(SHAPE).permute(2, 0, 1).flatten(), (SHAPE, (2, 0, 1))),
    layers.GroupSort(2, 60, descending=True),
    layers.GroupSort(2, 1),
    layers.GroupSort(4, 3),
    layers.Reshape(),
]


@pytest.mark.parametrize("layer", LAYERS, ids=lambda layer: layer.name)
def test_onnxruntime_computes_what_the_layer_does(layer):
    assert_same_function(sequential(SHAPE, [layer]))


def test_branches():
    relu = (layers.Activation("relu"), (0,))
    flat = Node(layers.Reshape(), (3,), (240,))
    assert_same_function(connect(SHAPE, [relu, (layers.Add(), (0, 1)), (layers.Concat(), (2, 0)), flat]))


@pytest.mark.parametrize("name", ["resnet_2b", "Convnet_maxpool", "zoo_mnist", "lip_mnist_cnn_gnp_acc91"])
def test_real_models_survive_the_round_trip(name):
    assert_same_function(load_model(InputFile(reference(f"models/{name}.onnx"), name), Limits()).network)
