"""A zip of images, one sub-folder a class."""

import io
import posixpath
import struct
import zipfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from assay_engine.data.formats.archives import IMAGE_SUFFIXES, Archive
from assay_engine.data.formats.blobs import Blob, reading
from assay_engine.data.names import listing
from assay_engine.errors import InputError, check_limit

# Pillow supports formats that start other programs, such as EPS.
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "TIFF", "PPM")
_GREY = ("1", "L", "LA")
_THREADED_PIXELS = 128 * 128
"""A smaller image takes more time in Python than in its decoder, so threads would wait for the GIL."""
_FILES_AT_ONCE = 64
_BAD_IMAGE = (OSError, ValueError, TypeError, SyntaxError, struct.error, Image.DecompressionBombError)
_TURNED = range(2, 9)
"""The EXIF orientations of an image that is not stored upright."""

# An image's channels, and whether it was turned.
_Decoded = tuple[NDArray[np.uint8], bool]


def image_classes(archive: Archive, *, one_is_enough: bool = False) -> dict[str, str]:
    """Each image's class by its path, in the order of torchvision's ImageFolder."""
    folders, depth = _folders(archive)
    classes = {path: parts[depth] for path, parts in folders.items()}
    names = sorted(set(classes.values()))
    if len(names) == 1 and not (one_is_enough or names[0].isdigit()):
        raise InputError(f"All images of {archive.name} are in {listing(names)}. Use one sub-folder a class.")
    nested = min(map(len, folders.values())) > depth + 1
    if nested and {"train", "test", "val", "valid"} & {name.lower() for name in names}:
        raise InputError(f"{archive.name} holds the splits {listing(names)}, not classes. Send one of them.")
    return dict(sorted(classes.items(), key=lambda item: (item[1], item[0])))


def empty_folders(archive: Archive, blob: Blob) -> tuple[str, ...]:
    """The folders beside the classes' that hold no image. `archive`, opened from `blob`, lists files only."""
    depth = _folders(archive)[1]
    with blob.open() as stream, zipfile.ZipFile(stream) as entries:
        paths = [name.replace("\\", "/").removeprefix("./").lstrip("/") for name in entries.namelist()]
    found: dict[tuple[str, ...], bool] = {}
    for path in paths:
        *parts, name = path.split("/")
        if len(parts) > depth and not any(
            part.startswith((".", "__MACOSX", "__pycache__")) for part in parts
        ):
            folder = tuple(parts[: depth + 1])
            is_image = name.lower().endswith(IMAGE_SUFFIXES) and not name.startswith(".")
            found[folder] = found.get(folder, False) or is_image
    parents = {folder[:-1] for folder, filled in found.items() if filled}
    return tuple(sorted(folder[-1] for folder in found if not found[folder] and folder[:-1] in parents))


def _folders(archive: Archive) -> tuple[dict[str, list[str]], int]:
    """The folders above each image, and which of them is its class."""
    paths = [member for member in archive.members if member.lower().endswith(IMAGE_SUFFIXES)]
    folders = {path: path.split("/")[:-1] for path in paths}
    depths, shared = set(map(len, folders.values())), len(posixpath.commonprefix(list(folders.values())))
    if 0 in depths or (len(depths) > 1 and min(depths) == shared):
        loose = min(paths, key=lambda path: len(folders[path]))
        raise InputError(f"{loose!r} in {archive.name} is in no class's folder. Use one sub-folder a class.")
    # Folders that contain the whole data set are not classes.
    return folders, min(shared, min(depths) - 1)


def read_images(archive: Archive, paths: list[str], *, exif_rotation: bool) -> tuple[NDArray[np.uint8], int]:
    """Shape (images, channels, height, width), with one channel if all are grey; and how many were turned."""
    budget = archive.files[paths[0]].budget
    check_limit(budget.limits, "rows", len(paths), "images")
    with reading(paths[0], *_BAD_IMAGE):
        first = _open(archive.read(paths[0]))
        area = first.width * first.height
        check_limit(budget.limits, "tensor_elements", 3 * area, f"values in {paths[0]!r}")
        budget.spend(len(paths) * area)
        first_turned = exif_rotation and _turn_upright(first)
    width, height = first.size

    def decode(path: str, content: bytes) -> _Decoded:
        with reading(path, *_BAD_IMAGE):
            image = _open(content)
            # Turning decodes the image, so its size is checked first.
            turned = exif_rotation and image.width * image.height == area and _turn_upright(image)
            if image.size != (width, height):
                cause = " once turned upright (see --no-exif-rotation)" if turned or first_turned else ""
                raise InputError(
                    f"{path!r} is {image.width}×{image.height} pixels but {paths[0]!r} is {width}×{height}"
                    f"{cause}. Resize all images as the model expects: eps depends on their size."
                )
            return _channels(image, path), turned

    threaded = area >= _THREADED_PIXELS
    decoded = (
        _on_threads(decode, archive, paths) if threaded else map(decode, paths, map(archive.read, paths))
    )
    pixels, rotated = np.empty((len(paths), 1, height, width), np.uint8), 0
    for index, (channels, turned) in enumerate(decoded):
        if len(channels) > pixels.shape[1]:
            budget.spend(2 * pixels.size)
            grey, pixels = pixels[:index], np.empty((len(paths), 3, height, width), np.uint8)
            pixels[:index] = grey
        pixels[index] = channels
        rotated += turned
    return pixels, rotated


def _on_threads(
    decode: Callable[[str, bytes], _Decoded], archive: Archive, paths: list[str]
) -> Iterator[_Decoded]:
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for start in range(0, len(paths), _FILES_AT_ONCE):
            some = paths[start : start + _FILES_AT_ONCE]
            yield from pool.map(decode, some, map(archive.read, some))


def _turn_upright(image: Image.Image) -> bool:
    turned = image.getexif().get(ExifTags.Base.Orientation) in _TURNED
    if turned:
        ImageOps.exif_transpose(image, in_place=True)
    return turned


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
