"""auto_LiRPA's CROWN on one of our networks, called as its own examples call it."""

from functools import cache

import torch
from torch import nn

from assay.schemas.limits import Limits
from assay_engine.models.loading import load_model
from assay_engine.models.network import layers
from assay_engine.models.network.simplify import with_input


@cache
def centred_network(reference):
    """The network on x − mean, and that mean. Folding it in would give convolutions a bias for each pixel."""
    network = load_model(reference.file, Limits()).network
    if "std" in reference.about:
        scale = 1 / torch.tensor(reference.about["std"], dtype=torch.float64).view(-1, 1, 1)
        network = with_input(network, network.input_shape, [layers.Affine(scale, 0 * scale)])
    mean = torch.tensor(reference.about.get("mean", [0.0]))
    return network, mean.view(-1, 1, 1) if len(mean) > 1 else mean


class StandardModule(nn.Module):
    """The same graph in torch's standard layers, with the normalisation already folded in."""

    def __init__(self, network):
        super().__init__()
        self.nodes = network.to(torch.float32).nodes[1:]
        self.parts = nn.ModuleList(_standard(node.layer) for node in self.nodes)

    def forward(self, x):
        values = [x]
        for node, part in zip(self.nodes, self.parts, strict=True):
            inputs = [values[source] for source in node.inputs]
            if isinstance(node.layer, layers.Add):
                values.append(inputs[0] + inputs[1])
            elif isinstance(node.layer, layers.Dense | layers.Reshape) and inputs[0].dim() > 2:
                values.append(part(inputs[0].flatten(1)))
            else:
                values.append(part(inputs[0]))
        return values[-1]


def _standard(layer):
    match layer:
        case layers.Dense():
            part = nn.Linear(*reversed(layer.weight.shape))
        case layers.Conv():
            out, inputs, *kernel = layer.weight.shape
            part = nn.Conv2d(inputs, out, kernel, layer.stride, layer.padding)
        case layers.Activation():
            return {"relu": nn.ReLU, "sigmoid": nn.Sigmoid, "tanh": nn.Tanh}[layer.kind]()
        case layers.MaxPool():
            return nn.MaxPool2d(layer.kernel, layer.stride)
        case layers.Add() | layers.Reshape():
            return nn.Identity()
    part.load_state_dict({"weight": layer.weight, "bias": layer.bias.flatten()})
    return part


def crown_counts(network, x, y, *, norm, curve, mean=0.0, conv_mode="patches", batch=50):
    """How many examples CROWN certifies at each eps.

    `network` reads x − mean. Only correctly classified examples are bounded, and in L∞ the peer is given the
    pixel range, which it cannot use in L2.
    """
    from auto_LiRPA import BoundedModule, BoundedTensor, PerturbationLpNorm

    module = StandardModule(network).to(x.device).eval()
    centred = (x - mean).reshape(len(x), *network.input_shape)
    with torch.no_grad():
        correct = module(centred).argmax(1) == y
    x, centred, y = x[correct], centred[correct], y[correct]
    bounded = BoundedModule(module, centred[:1], bound_opts={"conv_mode": conv_mode}, device=x.device)
    identity = torch.eye(network.classes, device=x.device)
    rivals = torch.stack([(own - identity)[own == 0] for own in identity])
    counts = []
    for eps in curve:
        counts.append(0)
        for pixels, inputs, labels in zip(x.split(batch), centred.split(batch), y.split(batch), strict=True):
            if norm == "l2":
                ball = PerturbationLpNorm(norm=2, eps=eps)
            else:
                low, high = (((pixels + step).clamp(0, 1) - mean).view_as(inputs) for step in (-eps, eps))
                ball = PerturbationLpNorm(norm=torch.inf, x_L=low, x_U=high)
            with torch.no_grad():
                lower, _ = bounded.compute_bounds(
                    (BoundedTensor(inputs, ball),), C=rivals[labels], method="CROWN", bound_upper=False
                )
            counts[-1] += int((lower.amin(1) > 0).sum())
    return counts
