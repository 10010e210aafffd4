"""Fits the data to the model: its columns, its labels, its layout, and its mean and std."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from assay.schemas.limits import Limits
from assay.schemas.robustness import RobustnessOptions
from assay_engine.datasets.categories import value_key
from assay_engine.datasets.examples import Examples
from assay_engine.datasets.names import find_name, listing
from assay_engine.errors import InputError
from assay_engine.job import InputFile
from assay_engine.networks.graph import Network
from assay_engine.networks.layers import Affine, Select, Shape
from assay_engine.networks.loading import Model, import_model
from assay_engine.networks.onnx_file import listed_in_metadata, read_model
from assay_engine.networks.simplify import with_input
from assay_engine.networks.tracing import Array, compact, selection, tensor

COLOUR_CHANNELS = (2, 3, 4)
# Enough examples to tell the layout that a model was trained on from one that scrambles its input.
LAYOUT_SAMPLE = 256


@dataclass(frozen=True, eq=False)
class Matched:
    model: Model
    examples: Examples
    """With the model's columns, and with its outputs' numbers as labels."""
    order: Array
    """For each input of the model, its flat position in an example."""
    mean: Array
    std: Array
    """Flat, in the data's order."""

    def network(self) -> Network:
        """The model on the data's own values and order, with the normalisation folded in."""
        network = self.model.network
        move = selection(torch.from_numpy(self.order), len(self.order))
        shape = self.examples.x.shape[1:] if isinstance(move, Select) else network.input_shape
        scale, shift = (compact(tensor(part).view(shape)) for part in (1 / self.std, -self.mean / self.std))
        return with_input(
            network, shape, [Affine(scale, shift), *([move] if isinstance(move, Select) else [])]
        )

    def judge(self, x: Array) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The uploaded file's classes and logits, for inputs in the data's units."""
        x = x.reshape(len(x), -1)
        if self.mean.any() or (self.std != 1).any():
            x = (x - self.mean) / self.std
        return self.model.referee(x if (np.diff(self.order) == 1).all() else x.take(self.order, axis=1))


def match(file: InputFile, examples: Examples, options: RobustnessOptions, limits: Limits) -> Matched:
    """What was assumed on the way is added to the examples' notes."""
    proto = read_model(file, limits)
    examples = _with_columns(examples, listed_in_metadata(proto, "features"))
    model = import_model(proto, limits, examples.x.shape[1:], options.single_output)
    examples = _with_labels(examples, model)
    data, wanted = examples.x.shape[1:], model.network.input_shape
    readings = {}
    for name, order in _orders(data, wanted).items():
        mean = _per_input("--mean", options.mean or [0.0], data, wanted, order)
        std = _per_input("--std", options.std or [1.0], data, wanted, order)
        readings[name] = Matched(model, examples, order, mean, std)
    if len(readings) == 1:
        return readings.popitem()[1]
    return readings[options.layout] if options.layout else _better_reading(readings)


def _with_columns(examples: Examples, wanted: Sequence[str] | None) -> Examples:
    present = examples.feature_names
    if not present:
        return examples
    if not wanted:
        note = f"The model names no features, so it was given the columns {listing(present)}, in this order."
        return replace(examples, notes=(*examples.notes, note))
    columns = [
        find_name(name, present, "The data, from which the model takes its features,") for name in wanted
    ]
    unused = np.delete(np.array(present, object), columns).tolist()
    notes = [f"The model does not take the columns {listing(unused)}."] if unused else []
    names = tuple(present[column] for column in columns)
    return replace(
        examples, x=examples.x.take(columns, axis=1), feature_names=names, notes=(*examples.notes, *notes)
    )


def _with_labels(examples: Examples, model: Model) -> Examples:
    classes, listed, given = model.network.classes, model.class_names, examples.class_names
    if listed and (given or all(value_key(name).lstrip("-").isdigit() for name in listed)):
        output_of = {value_key(name): output for output, name in enumerate(listed)}
        used, places = np.unique(examples.y, return_inverse=True)
        names = [given[label] if given else str(label) for label in used]
        if unknown := [name for name in names if value_key(name) not in output_of]:
            raise InputError(
                f"The labels {listing(unknown)} are not among the model's classes, {listing(listed)}."
            )
        y = np.array([output_of[value_key(name)] for name in names])[places]
        notes = tuple(note for note in examples.notes if not note.startswith("Classes are numbered"))
        return replace(examples, y=y, class_names=listed, notes=notes)
    if given and len(given) != classes:
        raise InputError(
            f"The data has {len(given):,} named classes ({listing(given)}) but the model has {classes:,}, so "
            "they cannot be paired. Label each example with the number of its output, counting from 0."
        )
    if examples.y.max() >= classes:
        raise InputError(
            f"The data has the label {examples.y.max()}, but the model has {classes:,} classes, numbered "
            f"0 to {classes - 1}. Label each example with the number of its output, counting from 0."
        )
    return replace(examples, class_names=given or listed)


def squeezed(shape: Shape) -> Shape:
    return tuple(extent for extent in shape if extent != 1) or (1,)


def _orders(data: Shape, wanted: Shape) -> dict[str, Array]:
    """Each way in which an example can fill the model's input."""
    have, want = squeezed(data), squeezed(wanted)
    stored = np.arange(math.prod(have)).reshape(have)
    first_to_last, last_to_first = np.moveaxis(stored, 0, -1), np.moveaxis(stored, -1, 0)
    if stored.size == math.prod(want):
        # Where either end could be the channels, three of them are the likeliest.
        channels_lead = have[0] == 3 or (have[0] in COLOUR_CHANNELS and have[-1] != 3)
        if len(want) == 1 and len(have) == 3 and channels_lead:
            return {"channels-first": stored.ravel(), "channels-last": first_to_last.ravel()}
        if len(want) == 1 and len(have) == 3 and have[-1] in COLOUR_CHANNELS:
            return {"channels-first": last_to_first.ravel(), "channels-last": stored.ravel()}
        for reading in (stored, first_to_last, last_to_first):
            if reading.shape == want or 1 in (len(have), len(want)):
                return {"only": reading.ravel()}
    takes, holds = (" × ".join(map(str, shape)) for shape in (wanted, data))
    raise InputError(
        f"The model takes examples of shape {takes}, but those in the data have shape {holds}. Give the data "
        "the size, channels or feature columns that the model was trained on."
    )


def _per_input(option: str, values: list[float], data: Shape, wanted: Shape, order: Array) -> Array:
    """A value for each input, in the data's order, from one for all, each channel or each input."""
    given, spread = np.array(values), np.empty(len(order))
    if len(values) in (1, len(order)):
        return np.resize(given, len(order))
    for shape, places in ((squeezed(data), slice(None)), (squeezed(wanted), order)):
        if len(values) in (shape[0], shape[-1]):
            spread[places] = (
                given.repeat(len(order) // len(values))
                if len(values) == shape[0]
                else np.resize(given, len(order))
            )
            return spread
    raise InputError(
        f"{option} has {len(values)} values, but the examples have shape {' × '.join(map(str, data))}. Give "
        "one value, or one for each channel or feature."
    )


def _better_reading(readings: dict[str, Matched]) -> Matched:
    """The layout in which the model is right more often, by over three standard errors of a sign test."""
    examples = next(iter(readings.values())).examples
    rows = np.unique(np.linspace(0, len(examples.y) - 1, LAYOUT_SAMPLE).astype(int))
    right = {
        name: reading.judge(examples.floats(rows))[0] == examples.y[rows]
        for name, reading in readings.items()
    }
    worse, better = sorted(right, key=lambda name: right[name].sum())
    if right[better].sum() - right[worse].sum() <= 3 * math.sqrt((right[better] != right[worse]).sum()):
        raise InputError(
            "The model takes a flat input, and the data does not show in which order it takes a colour "
            "image. Give --layout channels-first or --layout channels-last."
        )
    note = (
        f"The model takes a flat input. Images were given to it {better}, in which it classifies "
        f"{right[better].sum()} of {len(rows)} rightly, against {right[worse].sum()} {worse}. "
        "--layout sets this."
    )
    return replace(readings[better], examples=replace(examples, notes=(*examples.notes, note)))
