"""A zip of images, one sub-folder a class."""

import io
import posixpath

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from assay_engine.datasets.archives import IMAGE_SUFFIXES, Archive
from assay_engine.datasets.blobs import reading
from assay_engine.datasets.names import listing
from assay_engine.datasets.threads import on_all_cores
from assay_engine.errors import InputError, check_limit

# Pillow knows formats that start other programs, such as EPS.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_GREY = ("1", "L", "LA")
_THREADED_PIXELS = 128 * 128
"""A smaller image takes more time in Python than in its decoder, so threads would only queue."""
_BAD_IMAGE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def image_classes(archive: Archive) -> dict[str, str]:
    """Each image's class by its path, in the order of torchvision's ImageFolder."""
    paths = [member for member in archive.members if member.lower().endswith(IMAGE_SUFFIXES)]
    folders = {path: path.split("/")[:-1] for path in paths}
    depths = set(map(len, folders.values()))
    if 0 in depths or (
        len(depths) > 1 and min(depths) == len(posixpath.commonprefix(list(folders.values())))
    ):
        loose = min(paths, key=lambda path: len(folders[path]))
        raise InputError(f"{loose!r} in {archive.name} is in no class's folder. Use one sub-folder a class.")
    # Folders that wrap the whole data set are not classes.
    depth = min(len(posixpath.commonprefix(list(folders.values()))), min(depths) - 1)
    classes = {path: folders[path][depth] for path in paths}
    names = sorted(set(classes.values()))
    if len(names) == 1 and not names[0].isdigit():
        raise InputError(f"All images of {archive.name} are in {listing(names)}. Use one sub-folder a class.")
    if min(depths) > depth + 1 and {"train", "test", "val", "valid"} & {name.lower() for name in names}:
        raise InputError(f"{archive.name} holds the splits {listing(names)}, not classes. Send one of them.")
    return dict(sorted(classes.items(), key=lambda item: (item[1], item[0])))


def read_images(archive: Archive, paths: list[str]) -> NDArray[np.uint8]:
    """Shape (images, channels, height, width), with one channel if every image is grey."""
    budget = archive.files[paths[0]].budget
    check_limit(budget.limits, "rows", len(paths), "images")
    with reading(paths[0], *_BAD_IMAGE):
        width, height = _open(archive.read(paths[0])).size
    check_limit(budget.limits, "tensor_elements", 3 * width * height, "values in one image")
    budget.spend(len(paths) * width * height)

    def decode(file: tuple[str, bytes]) -> NDArray[np.uint8]:
        path, content = file
        with reading(path, *_BAD_IMAGE):
            image = _open(content)
            if image.size != (width, height):
                raise InputError(
                    f"{path!r} is {image.width}×{image.height} pixels but {paths[0]!r} is {width}×{height}. "
                    "Resize all images as the model expects: eps depends on their size."
                )
            return _channels(image, path)

    files = zip(paths, map(archive.read, paths), strict=True)
    decoded = on_all_cores(decode, files) if width * height >= _THREADED_PIXELS else map(decode, files)
    pixels = np.empty((len(paths), 1, height, width), np.uint8)
    for index, channels in enumerate(decoded):
        if len(channels) > pixels.shape[1]:
            budget.spend(2 * pixels.size)
            grey, pixels = pixels[:index], np.empty((len(paths), 3, height, width), np.uint8)
            pixels[:index] = grey
        pixels[index] = channels
    return pixels


def _open(content: bytes) -> Image.Image:
    """Reads the header only."""
    return Image.open(io.BytesIO(content), formats=_FORMATS)


def _channels(image: Image.Image, path: str) -> NDArray[np.uint8]:
    if image.mode.startswith(("I", "F")):
        raise InputError(f"{path!r} has more than 8 bits a channel. Scale such images and save them as .npz.")
    if image.mode in _GREY:
        return np.asarray(image if image.mode == "L" else image.convert("L"))[None]
    colour = np.asarray(image if image.mode == "RGB" else image.convert("RGBA"))[..., :3].transpose(2, 0, 1)
    return colour[:1] if image.mode == "P" and (colour == colour[0]).all() else colour
