"""A certified upper bound on μ for a network. The one part of the audit that imports torch."""

import math

import torch

from assay.schemas.limits import Limits
from assay_engine.errors import InputError
from assay_engine.fairness.groups.shares import Floats
from assay_engine.job import InputFile
from assay_engine.models.loading import TOLERANCE, Model, import_model
from assay_engine.models.network.graph import Network, Node
from assay_engine.models.network.layers import Affine, Dense, Shape
from assay_engine.models.network.simplify import simplify, with_input
from assay_engine.models.onnx_file import read_model
from assay_engine.models.outputs.kinds import UnknownKindError
from assay_engine.verification.lipschitz.global_bound import NoBoundError, node_bounds
from assay_engine.verification.lipschitz.norms import ROUND_UP


def certified_bound(
    file: InputFile,
    limits: Limits,
    deviations: Floats,
    positive: int | None,
    inputs: Floats,
    scores: Floats,
    use_output: str | None = None,
) -> float | str:
    """A μ that holds for all inputs, measured in `deviations` [columns]; or why there is none.

    The score is the softmax probability p of class `positive`, or with None, a lone output as it is. As
    ∇p = p·Σⱼ pⱼ·∇(z − zⱼ) and p(1 − p) ≤ ¼, p moves at most a quarter as fast as the fastest difference of
    logits. That the audited `scores` [rows] are this function of `inputs` [rows, columns] is checked.
    """
    try:
        model = _load(file, limits, deviations.shape, use_output)
        if model.unbounded_decision:
            return "The model's decision is not its highest score, so no bound on its score is known."
        scale = torch.from_numpy(deviations)
        network = with_input(model.network, deviations.shape, [Affine(scale, torch.zeros_like(scale))])
        margin = _margin_bound(network, positive or 0)
    except (InputError, NoBoundError) as error:
        return str(error)

    logits = network(torch.from_numpy(inputs / deviations))
    logits += torch.tensor(model.runner.decision.offsets, dtype=logits.dtype)
    logits = logits.relu() if network.final_relu else logits
    ours = logits[:, 1] if positive is None else logits.softmax(1)[:, positive]
    tolerance = TOLERANCE[model.precision]
    if not torch.allclose(ours, torch.from_numpy(scores), rtol=tolerance, atol=tolerance):
        return "The model's score is not the softmax or sigmoid of its logits, so no bound on it is known."
    return margin / (1 if positive is None else 4)


def _load(file: InputFile, limits: Limits, shape: Shape, use_output: str | None) -> Model:
    try:
        return import_model(read_model(file, limits), limits, shape, None, use_output)
    except UnknownKindError:
        # The kind only places the boundary between the classes, on which the bound does not depend.
        return import_model(read_model(file, limits), limits, shape, "logit", use_output)


def _margin_bound(network: Network, chosen: int) -> float:
    """The largest Lipschitz bound of zⱼ − z_chosen. The differences are folded into the last dense layer."""
    if network.final_relu:
        return node_bounds(network)[-1] * math.sqrt(2) * ROUND_UP
    identity = torch.eye(network.classes, dtype=torch.float64)
    differences = Dense(identity - identity[chosen], torch.zeros_like(identity[0]))
    end = len(network.nodes)
    margins = simplify([*network.nodes, Node(differences, (end - 1,), (network.classes,))], end)
    bounds, last = node_bounds(margins), margins.nodes[-1]
    if isinstance(last.layer, Dense):
        return bounds[last.inputs[0]] * float(last.layer.weight.norm(dim=1).max()) * ROUND_UP
    return bounds[-1]
