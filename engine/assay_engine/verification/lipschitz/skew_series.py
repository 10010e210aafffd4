"""Skew orthogonal convolutions (SOC), which a file writes as the Taylor series of exp(S), term by term.

Adding up the terms' norms gives exp(‖S‖). But a skew-symmetric S is normal, with eigenvalues iλ for real
|λ| ≤ ‖S‖, so any polynomial has ‖p(S)‖ ≤ max |p(iλ)|. That is about 1 for the exponential.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from numpy.polynomial import Polynomial
from torch import Tensor

from assay_engine.models.network.graph import Network
from assay_engine.models.network.layers import Add, Conv, Select
from assay_engine.verification.lipschitz.circular import selected, selection_norm
from assay_engine.verification.lipschitz.norms import dilated_kernel

_MOST_RESIDUAL = 1e-3
"""The share of a kernel by which it may differ from a multiple of S. The difference is bounded apart."""

_SAMPLES = 1024


@dataclass(frozen=True, eq=False)
class _Generator:
    """The skew-symmetric convolution S, and the tensor u to which its powers are applied."""

    kernel: Tensor
    padding: tuple[int, int]
    norm: float
    reads: Tensor
    """The places in u of the convolution's input (C, H, W), which may be padded circularly."""
    source: int
    places: Tensor
    """For each entry of the node `source`, its place in u, or -1. Each entry of u comes once."""


@dataclass(frozen=True, eq=False)
class _Series:
    """A node that is ((p(S) + E)·u)[index] plus a constant, for some matrix with ‖E‖ ≤ `error`."""

    generator: _Generator
    polynomial: Polynomial
    index: Tensor
    error: float = 0.0

    def norm(self) -> float:
        """Between samples h apart, p is within h²·max|p″| / 8 of its chord."""
        radius, absolute = self.generator.norm, Polynomial(np.abs(self.polynomial.coef))
        with np.errstate(all="ignore"):
            sampled = np.abs(self.polynomial(1j * np.linspace(0, radius, _SAMPLES + 1))).max()
            between = np.square(radius / _SAMPLES) / 8 * absolute.deriv(2)(radius)
            norm = float(sampled + between + 1e-12 * absolute(radius) + self.error)
        return math.inf if math.isnan(norm) else norm


def series_norms(network: Network, conv_norms: Mapping[int, float]) -> dict[int, tuple[int, float]]:
    """For each sum that is such a series: the node that it is applied to, and the norm of the whole map.

    `conv_norms` bounds each convolution, with its circular padding if it has that.
    """
    found: dict[int, _Series] = {}
    norms = {}
    for position, node in enumerate(network.nodes):
        series, first = None, found.get(node.inputs[0]) if node.inputs else None
        match node.layer:
            case Select(index) if first:
                series = replace(first, index=first.index.flatten()[index])
            case Conv() as layer:
                series = first and _convolved(first, layer)
                if not series and (start := _start(network, position, layer, conv_norms[position])):
                    series = _convolved(start, layer)
            case Add() if series := _sum(network, node.inputs, found):
                norms[position] = series.generator.source, series.norm() * selection_norm(series.index)
        if series:
            found[position] = replace(series, index=series.index.view(node.shape))
    return norms


def _start(network: Network, position: int, layer: Conv, norm: float) -> _Series | None:
    """The convolution's input as the series 1, if the convolution is skew-symmetric."""
    kernel, node = dilated_kernel(layer), network.nodes[position]
    if layer.groups > 1 or len(kernel) != kernel.shape[1] or not kernel.shape[2] * kernel.shape[3] % 2:
        return None
    skew = (kernel - kernel.transpose(0, 1).flip(2, 3)) / 2
    if not 0 < (size := float(skew.norm())) < math.inf or (kernel - skew).norm() > _MOST_RESIDUAL * size:
        return None
    source, index = selected(network, node.inputs[0])
    (_, height, width), (down, across) = node.shape, (extent // 2 for extent in kernel.shape[2:])
    reads = torch.arange(node.size).view(node.shape)
    if layer.padding == (0, 0) and down <= height and across <= width:
        reads = F.pad(reads, (across, across, down, down), mode="circular")
    elif layer.padding == (down, across):
        down = across = 0
    else:
        return None
    core = index[:, down : down + height, across : across + width].flatten()
    if index.shape != reads.shape or not torch.equal(core[reads], index) or selection_norm(core) > 1:
        return None
    places = torch.full((network.nodes[source].size,), -1).scatter_(0, core, torch.arange(node.size))
    generator = _Generator(skew, layer.padding, norm + _tap_norms(kernel - skew), reads, source, places)
    return _Series(generator, Polynomial([1.0]), reads)


def _convolved(series: _Series, layer: Conv) -> _Series | None:
    """With the layer as t·S + R: (t·S + R)(p + E) = t·S·p + (t·S·E + R·(p + E))."""
    generator, kernel = series.generator, dilated_kernel(layer)
    if (layer.stride, layer.padding, kernel.shape) != ((1, 1), generator.padding, generator.kernel.shape):
        return None
    factor = float((kernel * generator.kernel).sum() / generator.kernel.square().sum())
    residual = kernel - factor * generator.kernel
    is_multiple = residual.norm() <= _MOST_RESIDUAL * kernel.norm()
    if not is_multiple or layer.groups > 1 or not torch.equal(series.index, generator.reads):
        return None
    error = abs(factor) * generator.norm * series.error + _tap_norms(residual) * series.norm()
    outputs = torch.arange(int(generator.reads.max()) + 1)
    return _Series(generator, series.polynomial * Polynomial([0.0, factor]), outputs, error)


def _sum(network: Network, inputs: tuple[int, ...], found: Mapping[int, _Series]) -> _Series | None:
    for own, other in (inputs, inputs[::-1]):
        if not (series := found.get(own)):
            continue
        generator, term = series.generator, found.get(other)
        if not term or term.generator is not generator:
            source, index = selected(network, other)
            if source != generator.source:
                continue
            term = _Series(generator, Polynomial([1.0]), generator.places[index])
        if torch.equal(series.index.flatten(), term.index.flatten()):
            return replace(
                series, polynomial=series.polynomial + term.polynomial, error=series.error + term.error
            )
    return None


def _tap_norms(kernel: Tensor) -> float:
    """Bounds a convolution's norm: it is a sum of shifts, each times one tap's matrix."""
    return float(kernel.square().sum((0, 1)).sqrt().sum())
