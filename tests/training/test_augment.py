import numpy as np
import pytest
import torch

from assay_engine.training.learning.augment import augmented


def test_without_augmentation_pixels_are_only_scaled():
    assert augmented(torch.tensor([[0, 51, 255]], dtype=torch.uint8), "none")[0].tolist() == pytest.approx(
        [0, 0.2, 1]
    )


def test_each_image_gets_its_own_reflected_shift_and_is_never_mirrored():
    torch.manual_seed(0)
    image = np.arange(2 * 6 * 7, dtype=np.float32).reshape(2, 6, 7)
    padded = np.pad(image, ((0, 0), (1, 1), (1, 1)), mode="reflect")
    crops = {padded[:, top : top + 6, left : left + 7].tobytes() for top in range(3) for left in range(3)}
    shifted = augmented(torch.from_numpy(image).repeat(100, 1, 1, 1), "shift")
    assert {result.numpy().tobytes() for result in shifted} == crops


def test_photographs_stay_in_range_and_half_are_mirrored():
    torch.manual_seed(0)
    images = torch.zeros(200, 3, 16, 16, dtype=torch.uint8)
    images[..., 8:] = 255
    x = augmented(images, "photo")
    assert 0 <= x.min() <= x.max() <= 1
    assert 70 < (x[..., :4].mean((1, 2, 3)) > 0.5).sum() < 130


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 9), (4, 2, 2)])
def test_the_smallest_images_keep_their_shape(shape):
    assert augmented(torch.rand(3, *shape), "photo").shape == (3, *shape)
