"""Only onnxruntime can show a violation."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from assay_engine.data.vnnlib.reading import Disjunct, Property
from assay_engine.models.network.tracing import Array
from assay_engine.models.raw_output import RawModel
from assay_engine.properties.boxes import CastBoxes


@dataclass(frozen=True, eq=False)
class Counterexample:
    x: Array
    """Flat, and of the file's type."""
    y: Array
    disjunct: Disjunct


class Confirmer:
    def __init__(self, model: RawModel, unsafe: Property, boxes: CastBoxes) -> None:
        self.model, self.boxes = model, boxes
        self.disjuncts: list[list[Disjunct]] = [[] for _ in unsafe.low]
        for disjunct in unsafe.disjuncts:
            self.disjuncts[disjunct.box].append(disjunct)
        self.found: Counterexample | None = None

    def violates(self, box: int, point: Tensor) -> bool:
        """Whether the file meets a disjunct of the box at the nearest input that it can take there."""
        inside = point.double().cpu().clamp(self.boxes.first[box], self.boxes.last[box])
        x = inside.numpy().astype(self.model.signature.dtype)
        if not np.isfinite(x).all():
            return False
        y = self.model.run(x[None])[0]
        met = next((disjunct for disjunct in self.disjuncts[box] if disjunct.is_met(y)), None)
        if met and not self.found:
            self.found = Counterexample(x, y, met)
        return met is not None
