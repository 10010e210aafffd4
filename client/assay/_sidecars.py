"""Find the files in which an ONNX model keeps its weights.

The base install has neither onnx nor protobuf, so this follows the few fields of onnx.proto that lead to
a tensor's `external_data`, and steps over everything else, weights included, without reading it.
"""

import mmap
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from assay.errors import InputError

# For each message, the numbers and types of the fields that can hold a tensor.
FIELDS = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor", 15: "sparse"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph", 22: "sparse", 23: "sparse"},
    "sparse": {1: "tensor", 2: "tensor"},
    "tensor": {13: "entry"},
}
ENTRY_KEY, ENTRY_VALUE = 1, 2
VARINT, LENGTH_DELIMITED = 0, 2
FIXED_WIDTHS = {1: 8, 5: 4}


def find_sidecars(model: Path) -> dict[str, Path]:
    """The model's external data by the name that it uses for each file. Nothing outside its folder."""
    # A download cache links the model and its sidecar, side by side, into one other folder.
    folders = (model.parent.resolve(), model.resolve().parent)
    sidecars = {}
    for location in sorted(_locations(model)):
        name = PurePosixPath(location.replace("\\", "/"))
        path = model.parent / name
        if (
            name.is_absolute()
            or ".." in name.parts
            or "\0" in location
            or not any(map(path.resolve().is_relative_to, folders))
        ):
            raise InputError(
                f"{model} keeps weights in {location!r}, which is outside its folder and will not be sent. "
                "Save the model again with its external data beside it."
            )
        if not path.is_file():
            raise InputError(
                f"{model} keeps weights in {location!r}, which is missing. Put it beside the model."
            )
        sidecars[str(name)] = path
    return sidecars


def _locations(model: Path) -> set[str]:
    try:
        with model.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return set(_walk(data))
    except (ValueError, IndexError):
        # Not ONNX. The service will say what it is instead.
        return set()


def _walk(data: mmap.mmap) -> Iterator[str]:
    pending = [("model", slice(0, len(data)))]
    while pending:
        message, span = pending.pop()
        if message == "entry":
            entry = {number: data[part] for number, part in _fields(data, span)}
            if entry.get(ENTRY_KEY) == b"location":
                yield entry.get(ENTRY_VALUE, b"").decode()
        else:
            nested = FIELDS[message]
            pending += [(nested[number], part) for number, part in _fields(data, span) if number in nested]


def _fields(data: mmap.mmap, span: slice) -> Iterator[tuple[int, slice]]:
    """The length-delimited fields of the message in `span`: each one's number and place."""
    position = span.start
    while position < span.stop:
        tag, position = _varint(data, position)
        number, wire_type = divmod(tag, 8)
        if number == 0:
            raise ValueError("no such field")
        if wire_type == LENGTH_DELIMITED:
            length, start = _varint(data, position)
            position = start + length
            if position > span.stop:
                raise ValueError("a field runs past its message")
            yield number, slice(start, position)
        elif wire_type == VARINT:
            _, position = _varint(data, position)
        elif wire_type in FIXED_WIDTHS:
            position += FIXED_WIDTHS[wire_type]
        else:
            raise ValueError("no such wire type")


def _varint(data: mmap.mmap, position: int) -> tuple[int, int]:
    value = 0
    for index in range(10):
        byte = data[position + index]
        value |= (byte & 0x7F) << (7 * index)
        if byte < 0x80:
            return value, position + index + 1
    raise ValueError("an integer of more than 64 bits")
