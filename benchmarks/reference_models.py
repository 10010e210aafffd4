"""The reference models, each with its test images and normalisation."""

import json
from dataclasses import dataclass
from functools import cache

import numpy as np

from assay.schemas.robustness import RobustnessOptions
from assay_engine.data.examples.reading import Examples
from assay_engine.job import InputFile
from benchmarks.harness import REFERENCE_DATA


@cache
def catalogue():
    entries = json.loads((REFERENCE_DATA / "models.json").read_text())
    return {name.removesuffix(".onnx"): about for name, about in entries.items()}


@cache
def _images(name):
    with np.load(REFERENCE_DATA / "images" / name) as arrays:
        return arrays["x"], arrays["y"]


@dataclass(frozen=True)
class Reference:
    name: str

    @property
    def about(self):
        return catalogue()[self.name]

    @property
    def file(self):
        return InputFile(REFERENCE_DATA / "models" / f"{self.name}.onnx", f"{self.name}.onnx")

    def examples(self, count):
        x, y = (array[:count] for array in _images(self.about["data"]))
        return Examples(x.swapaxes(2, 3).copy() if self.about.get("swap_height_and_width_first") else x, y)

    def options(self, **options):
        return RobustnessOptions(mean=self.about.get("mean", []), std=self.about.get("std", []), **options)
