"""Random changes to a batch of images, made on its device and without a loop over the images."""

import torch
from torch import Tensor

from assay.schemas.training import Augmentation

SHIFT = {"shift": 1 / 16, "photo": 1 / 8}
"""The furthest move, as a share of the side."""
JITTER = 0.2
ERASED = 1 / 4
"""The erased patch's side, as a share of the image's."""


def augmented(stored: Tensor, augmentation: Augmentation) -> Tensor:
    """float32 inputs, in the units of eps, from a batch as it is stored: uint8 pixels or floats."""
    if augmentation != "none":
        stored = _moved(stored, 2, SHIFT[augmentation], mirror=False)
        stored = _moved(stored, 3, SHIFT[augmentation], mirror=augmentation == "photo")
    pixels = stored.dtype == torch.uint8
    x = stored.float().div_(255) if pixels else stored
    if augmentation != "photo":
        return x
    x = _recoloured(x)
    return _erased(x.clamp_(0, 1) if pixels else x)


def _moved(images: Tensor, axis: int, share: float, *, mirror: bool) -> Tensor:
    """Each image shifted along an axis by its own whole number of pixels, reflected at the border."""
    count, last = len(images), images.shape[axis] - 1
    reach = min(last, max(1, round(share * (last + 1))))
    source = torch.arange(last + 1, device=images.device)
    source = source + torch.randint(-reach, reach + 1, (count, 1), device=images.device)
    source = last - (last - source.abs()).abs()
    if mirror:
        source = torch.where(torch.rand(count, 1, device=images.device) < 0.5, last - source, source)
    index = source[:, None, :, None] if axis == 2 else source[:, None, None, :]
    return images.gather(axis, index.expand_as(images))


def _recoloured(x: Tensor) -> Tensor:
    """Saturation, contrast and brightness, each changed by up to `JITTER`."""
    saturation, contrast, brightness = x.new_empty(3, len(x), 1, 1, 1).uniform_(-JITTER, JITTER)
    grey = x.mean(1, keepdim=True)
    level = grey.mean((2, 3), keepdim=True)
    return torch.addcmul((brightness - contrast) * level - saturation * grey, x, 1 + saturation + contrast)


def _erased(x: Tensor) -> Tensor:
    """A patch of each image filled with its mean colour."""
    rows, columns = (
        (torch.arange(side, device=x.device) - side * x.new_empty(len(x), 1).uniform_()).abs()
        < side * ERASED / 2
        for side in x.shape[2:]
    )
    patch = (rows[:, None, :, None] & columns[:, None, None, :]).to(x.dtype)
    return x.lerp_(x.mean((2, 3), keepdim=True), patch)
