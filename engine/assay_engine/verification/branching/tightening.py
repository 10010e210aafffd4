"""Optimisation-based bound tightening, with the goal as a constraint (after INVPROP; Kotha et al., 2023).

Only the inputs that miss the goal matter, and over those a neuron's interval is often far narrower. For any
weight w > 0, a lower bound L on goal + w·z gives z ≥ L / w wherever goal ≤ 0.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from assay_engine.verification.branching.beta_crown import falling
from assay_engine.verification.branching.domains import Domains, rounded_down
from assay_engine.verification.branching.goals import Goals

# `benchmarks.branching` set these.
PROBES = 96
"""Interval ends a domain: more save splits, and cost a column each."""
RATES = falling(0.25, 0.14, 4)
FIRST_WEIGHT = 8
"""At first, crossing the neuron's interval is worth this many times what the goal's bound is short by."""


def tightened(goals: Goals, domains: Domains, losses: Tensor) -> Domains:
    """The domains, with both ends of their costliest neurons bounded anew. It changes their state."""
    count = min(PROBES // 2, int((losses > 0).sum(0).max()))
    neurons = losses.topk(count, dim=0).indices
    origin = torch.arange(len(domains)).repeat(2 * count)
    signs = losses.new_tensor([1, -1]).repeat_interleave(count * len(domains))
    columns = (part.split(goals.batch) for part in (origin, neurons.flatten().repeat(2), signs))
    ends = torch.cat(
        [_least(goals, domains[at], neuron, sign) for at, neuron, sign in zip(*columns, strict=True)]
    )
    least, negated_most = ends.view(2, count, -1)
    low, high, theta = domains.state
    unstable = (low < 0) & (high > 0)
    low.scatter_reduce_(0, neurons, least, "amax")
    high.scatter_reduce_(0, neurons, -negated_most, "amin")
    # A ReLU that has become stable has a multiplier where it had a slope.
    theta.masked_fill_(unstable & ((low >= 0) | (high <= 0)), 0)
    return replace(domains, tightenings=domains.tightenings + 1, tightened_at=domains.depth)


def _least(goals: Goals, domains: Domains, neuron: Tensor, sign: Tensor) -> Tensor:
    """A lower bound on each sign·z, confirmed in float64 and rounded down to float32."""
    low, high, theta = domains.state
    probe = torch.zeros_like(low).scatter_(0, neuron[None], sign[None])
    width = (high - low).gather(0, neuron[None])[0].clamp_(min=1e-12)
    weight = (-FIRST_WEIGHT * domains.bound).to(width).clamp_(min=1e-12) / width
    tuned = goals.tune(goals.crown(domains, exact=False), theta, RATES, probe, weight)
    weight = tuned.weight.double()
    bound = goals.crown(domains, exact=True).bound(tuned.theta.double(), probe * weight) / weight
    return rounded_down(bound.where(bound.isfinite() & (weight > 0), -math.inf))
