"""The presets' shapes in deel-torchlip.

It gets the rest of Assay's recipe: centred inputs, a head of unit rows, the per-pair loss and
certificate, and a triangular schedule. Its body is taken at its word to be 1-Lipschitz.
"""

import math
import time

import torch
from torch import nn

from assay_engine.training.aol import PRESETS
from assay_engine.training.learning.loss import MarginLoss

LOSS = MarginLoss(offset=1.06, temperature=0.2)
"""What Assay derives for Fashion-MNIST and the default eps."""


def _body(preset, shape):
    from deel.torchlip import GroupSort2, SpectralConv2d, SpectralLinear

    def conv(inputs, outputs, size):
        return SpectralConv2d(inputs, outputs, size, padding=size // 2)

    layers, size = [], math.prod(shape)
    if preset.convolutions:
        layers += [nn.PixelUnshuffle(4), conv(16 * shape[0], preset.channels, 1), GroupSort2()]
        for _ in range(preset.convolutions):
            layers += [conv(preset.channels, preset.channels, 3), GroupSort2()]
        layers.append(conv(preset.channels, preset.kept_channels, 1))
        size = preset.kept_channels * math.prod(shape[1:]) // 16
    layers.append(nn.Flatten())
    for _ in range(preset.dense_layers):
        layers += [SpectralLinear(size, preset.width), GroupSort2()]
        size = preset.width
    return nn.Sequential(*layers)


def train_peer(preset, split, seconds, rate, batch_size):
    """The epochs trained, and each test example's certified radius (negative where it is misclassified)."""
    torch.manual_seed(0)
    x, y = torch.from_numpy(split.train.floats()), torch.from_numpy(split.train.y)
    mean = x.mean((0, 2, 3), keepdim=True) if PRESETS[preset].convolutions else x.mean(0)
    body, head = _body(PRESETS[preset], x.shape[1:]), nn.Linear(PRESETS[preset].width, split.classes)
    nn.init.orthogonal_(head.weight)
    optimiser = torch.optim.Adam([*body.parameters(), *head.parameters()], fused=True)

    def forward(x):
        rows = nn.functional.normalize(head.weight)
        return body(x - mean) @ rows.T + head.bias, rows

    start, steps, batches = time.monotonic(), 0, []
    while (share := (time.monotonic() - start) / seconds) < 1:
        batches = batches or list(torch.randperm(len(y)).split(batch_size))
        batch = batches.pop()
        optimiser.param_groups[0]["lr"] = rate * min(share / 0.1, (1 - share) / 0.9)
        logits, rows = forward(x[batch])
        optimiser.zero_grad()
        LOSS(logits, y[batch], rows).backward()
        optimiser.step()
        steps += 1

    with torch.no_grad():
        parts = [forward(part) for part in torch.from_numpy(split.test.floats()).split(1000)]
    logits, rows = torch.cat([part[0] for part in parts]), parts[0][1]
    labels = torch.from_numpy(split.test.y)[:, None]
    radii = (logits.gather(1, labels) - logits) / torch.cdist(rows, rows)[labels[:, 0]]
    return steps * batch_size / len(y), radii.scatter(1, labels, math.inf).amin(1)
