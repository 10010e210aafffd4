"""Counterexamples of whole pixel values."""

import itertools

import numpy as np
import pytest
import torch

from assay_engine.attack.eight_bit import EightBit
from tests.attack.attacks import attacked, random_network, random_pixels


def rounded(network, x, norm, curve):
    attack, search = attacked(network, x, norm, curve)
    images = EightBit(attack.inputs, curve, attack.found)
    images.run(search)
    return images


@pytest.mark.parametrize(("norm", "curve"), [("linf", [0.003, 2 / 255, 0.03]), ("l2", [0.003, 0.02, 0.1])])
def test_each_image_is_misclassified_at_its_stated_distance(either_batching, norm, curve):
    network, x = random_network([24, 32, 5]), random_pixels(200, 24)
    images = rounded(network, x, norm, curve)
    assert sorted(images.images) == images.distance.isfinite().nonzero()[:, 0].tolist()
    assert len(images.images) > 0.85 * len(images.found.inputs) > 40
    for example, image in images.images.items():
        change = image.astype(int) - np.rint(x[example].numpy() * 255).astype(int)
        assert image.dtype == np.uint8
        assert images.distance[example] == np.linalg.norm(change, 2 if norm == "l2" else np.inf) / 255
        predicted = network(torch.tensor(image / 255)[None]).argmax()
        assert predicted == images.predicted[example] != images.found.y[example]
    # The least eps is below one level, and an image is never counted where the example is not broken.
    assert (images.distance > curve[0]).all()
    assert all((images.found.distance[images.distance <= eps] <= eps).all() for eps in curve)


@pytest.mark.parametrize(("norm", "eps"), [("linf", 3.5 / 255), ("l2", 3.5 / 255)])
def test_the_count_is_near_that_of_trying_every_image(norm, eps):
    network, x = random_network([4, 16, 3]), random_pixels(1000, 4)
    changes = torch.tensor(list(itertools.product(range(-3, 4), repeat=4))) / 255
    changes = changes[changes.norm(dim=1) <= eps] if norm == "l2" else changes
    images = rounded(network, x, norm, [eps])
    broken = images.found.distance.isfinite()
    points = (x[broken, None] + changes).clamp(0, 1).flatten(0, 1).double()
    exact = (network(points).argmax(1).view(-1, len(changes)) != images.found.y[broken, None]).any(1).sum()
    assert 20 < 0.9 * exact <= (images.distance <= eps).sum() <= exact
