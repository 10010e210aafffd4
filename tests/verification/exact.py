"""The exact least margin of a small piecewise-linear network in a box, as a mixed-integer program."""

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp


def least_gap(layers, low, high, row, leak=0.0):
    """min of row·logits. `layers` are (weight, bias), with a leaky ReLU between each two.

    Each neuron has an output r = relu(z) and a switch s, with r ≥ z, r ≤ z − l·(1 − s) and r ≤ u·s.
    """
    hidden = sum(len(bias) for _, bias in layers[:-1])
    inputs, size = len(low), len(low) + 2 * hidden
    every, start = np.eye(size), len(low)
    lower, upper, whole = np.r_[low, np.zeros(2 * hidden)], np.r_[high, np.ones(2 * hidden)], np.zeros(size)
    value, shift, constraints = every[:inputs], np.zeros(inputs), []
    for weight, bias in layers[:-1]:
        z, shift = weight @ value, weight @ shift + bias
        middle, radius = z @ (lower + upper) / 2 + shift, np.abs(z) @ (upper - lower) / 2
        least, most = np.minimum(middle - radius, 0), np.maximum(middle + radius, 0)
        outputs, switches = np.arange(start, start + 2 * len(bias)).reshape(2, -1)
        upper[outputs], whole[switches], start = most, 1, start + 2 * len(bias)
        constraints += [
            LinearConstraint(every[outputs] - z, lb=shift),
            LinearConstraint(every[outputs] - z - least[:, None] * every[switches], ub=shift - least),
            LinearConstraint(every[outputs] - most[:, None] * every[switches], ub=0),
        ]
        value, shift = leak * z + (1 - leak) * every[outputs], leak * shift
    weight, bias = layers[-1]
    found = milp(
        row @ weight @ value,
        constraints=constraints,
        integrality=whole,
        bounds=Bounds(lower, upper),
        options={"mip_rel_gap": 0},
    )
    return found.fun + row @ (weight @ shift + bias)
