"""Recurrent layers, unrolled. They have no bound here, but can be attacked."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from assay_engine.models.network.operators.call import Call, operator
from assay_engine.models.network.tracing import Traced

USUAL_ACTIVATIONS = {"RNN": [b"Tanh"], "GRU": [b"Sigmoid", b"Tanh"], "LSTM": [b"Sigmoid", b"Tanh", b"Tanh"]}
State = tuple[Tensor, Tensor]
"""The hidden state, and an LSTM's cell."""


@operator(*USUAL_ACTIVATIONS)
def recurrent(call: Call) -> list[Traced]:
    x, weights, size = call.x, call.constant(1), call.constant(2).shape[-1]
    (steps, batch, _), directions = x.shape, len(weights)
    usual = USUAL_ACTIVATIONS[call.op] * directions
    activations = call.get("activations", usual)
    if activations != usual and (call.op, set(activations)) != ("RNN", {b"Relu"}):
        raise ValueError(f"its activations {b', '.join(activations).decode()} are not supported")
    if call.constant(7) is not None and call.constant(7).any():
        raise ValueError("its peephole weights are not supported")
    if np.any(call.constant(4, steps) != steps):
        raise ValueError("its sequence_lens must be the full length")
    bias = call.constant(3, np.zeros((directions, 2 * weights.shape[1])))
    # An export with a fixed batch holds a first state for each example, all alike.
    first = [call.constant(place, np.zeros((directions, batch, size)))[:, :batch] for place in (5, 6)]

    def unroll(sequence: Tensor, w: Tensor, r: Tensor, b: Tensor, hidden: Tensor, cell: Tensor) -> Tensor:
        """Each hidden state, then the last state's two parts: (steps + 2, directions, batch, size)."""
        results = []
        for way in range(directions):
            order = -1 if way or call.get("direction") == "reverse" else 1
            input_bias, hidden_bias = b[way].chunk(2)
            state, outputs = (hidden[way], cell[way]), []
            for gates in F.linear(sequence, w[way], input_bias).unbind()[::order]:
                state = _step(call, gates, state, r[way], hidden_bias)
                outputs.append(state[0])
            results.append(torch.stack([*outputs[::order], *state]))
        return torch.stack(results, dim=1)

    result = call.opaque(unroll, [x, weights, call.constant(2), bias, *first])
    return [result.picking(result.index[part]) for part in (slice(steps), steps, steps + 1)]


def _step(call: Call, gates: Tensor, state: State, weight: Tensor, bias: Tensor) -> State:
    hidden, cell = state
    recurrence = F.linear(hidden, weight, bias)
    if call.op == "RNN":
        activation = torch.relu if b"Relu" in call.get("activations", ()) else torch.tanh
        return activation(gates + recurrence), cell
    if call.op == "LSTM":
        admit, emit, keep, new = (gates + recurrence).chunk(4, dim=-1)
        cell = keep.sigmoid() * cell + admit.sigmoid() * new.tanh()
        return emit.sigmoid() * cell.tanh(), cell
    update, reset, _ = (gates + recurrence).sigmoid().chunk(3, dim=-1)
    if call.get("linear_before_reset"):
        remembered = reset * recurrence.chunk(3, dim=-1)[2]
    else:
        remembered = F.linear(reset * hidden, weight.chunk(3)[2], bias.chunk(3)[2])
    return (1 - update) * (gates.chunk(3, dim=-1)[2] + remembered).tanh() + update * hidden, cell
