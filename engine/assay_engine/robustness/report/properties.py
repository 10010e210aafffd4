"""Examples as VNN-LIB properties, so that another verifier can check their certificates."""

from collections.abc import Sequence

import numpy as np
import torch

from assay.schemas.robustness import RobustnessOptions
from assay_engine.attack.region import Region
from assay_engine.data.vnnlib.writing import number, property_text
from assay_engine.errors import InputError
from assay_engine.job import Context, InputFile
from assay_engine.models.loading import Model
from assay_engine.models.logits_file import cut_at_logits
from assay_engine.robustness.inputs.matching import Matched
from assay_engine.robustness.precision.casting import InputCast

LOGITS_FILE = "logits.onnx"


def export_properties(
    indices: Sequence[int],
    file: InputFile,
    matched: Matched,
    region: Region,
    options: RobustnessOptions,
    context: Context,
    targets: Sequence[tuple[int, int]] = (),
) -> list[str]:
    """Write a property for each of these rows of the data at each eps, and give the report's notes.

    Its box holds just what the file can be given: normalised, in the file's order and cast to its type.
    `targets` are the (from, to) pairs of outputs that count, if not all do.
    """
    if not indices:
        return []
    model, examples, cast = matched.model, matched.examples, InputCast(matched, region)
    if region.norm != "linf":
        raise InputError("VNN-LIB describes boxes, so --export-vnnlib needs --norm linf.")
    if model.unbounded_decision:
        raise InputError(f"{model.unbounded_decision} It has no VNN-LIB form: leave out --export-vnnlib.")
    cut = cut_at_logits(file, context.limits, model.runner.signature, options)
    about = f"the outputs of {LOGITS_FILE}" if cut else "the model's own outputs"
    for index in dict.fromkeys(indices):
        if not len(places := np.flatnonzero(examples.rows == index)):
            raise InputError(
                f"--export-vnnlib {index} is not among the examples tested. Give an index from examples.csv."
            )
        x = torch.from_numpy(examples.floats(places[:1])).double().flatten(1)
        (down, up), label = region.room(x), int(examples.y[places[0]])
        for eps in options.radii:
            ends = cast.fed(torch.cat([x - down.clamp(max=eps), x + up.clamp(max=eps)])).numpy()
            if not np.isfinite(ends).all():
                raise InputError(f"Example {index} cannot be exported: {cast.dtype} cannot hold its values.")
            low, high = np.sort(ends[:, matched.order], axis=0)
            remark = f"Example {index}, of class {label}, at L-infinity eps {number(eps)}. Y is {about}."
            text = property_text(low, high, model.network.classes, _unsafe(model, label, targets), [remark])
            (context.output / f"example_{index}_eps_{eps!r}.vnnlib").write_text(text, encoding="utf-8")
    if cut is None:
        return []
    (context.output / LOGITS_FILE).write_bytes(cut.SerializeToString())
    return [
        f"The VNN-LIB files are about {LOGITS_FILE}: the model, cut off at the logits that decide its class."
    ]


def _unsafe(model: Model, label: int, targets: Sequence[tuple[int, int]]) -> list[str]:
    rivals = [to for start, to in targets if start == label] if targets else range(model.network.classes)
    unsafe = [f"(>= Y_{rival} Y_{label})" for rival in rivals if rival != label]
    # Under a final ReLU, logits that are not above 0 all tie.
    return [*unsafe, f"(<= Y_{label} 0.0)"] if model.network.final_relu else unsafe
