"""The per-example evidence behind a robustness report."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from assay_engine.data.examples.reading import Examples
from assay_engine.data.table.categories import Categories
from assay_engine.data.table.writing import write_csv
from assay_engine.robustness.plan import Findings
from assay_engine.robustness.report.tally import STATUSES


def write_artefacts(
    folder: Path, examples: Examples, findings: Findings, curve: Sequence[float], status: NDArray[np.int8]
) -> None:
    found, rows = findings.counterexamples, examples.rows
    write_csv(
        folder / "examples.csv",
        {
            "index": rows.repeat(len(curve)),
            "eps": np.tile(curve, len(rows)),
            "status": Categories("status", status.T.ravel().astype(np.int32), STATUSES),
        },
    )
    radius, distance = findings.radius.numpy(), found.distance.numpy()
    method = sum(
        (earlier.numpy() < radius for earlier in findings.radii.values()), np.zeros(len(radius), np.int32)
    )
    write_csv(
        folder / "radii.csv",
        {
            "index": rows,
            "label": examples.y,
            "predicted": findings.predicted.numpy(),
            "certified_radius": radius,
            "method": Categories("method", np.where(radius > 0, method, -1), tuple(findings.radii)),
            "smallest_perturbation": np.where(np.isfinite(distance), distance, np.nan),
            "attacked": findings.attacked.numpy().astype(np.int32),
        },
    )
    index = np.array(sorted(found.inputs), np.int64)
    x = np.array([found.inputs[example] for example in index.tolist()] or np.empty(0, np.float32))
    np.savez(
        folder / "adversarial.npz",
        index=rows[index],
        x=x.reshape(len(index), *examples.x.shape[1:]),
        y=examples.y[index],
        predicted=found.predicted.numpy()[index],
        distance=distance[index],
        eps=np.array(curve)[np.searchsorted(curve, distance[index])],
        features=np.array(examples.feature_names or (), str),
        **_eight_bit(findings, examples),
    )


def _eight_bit(findings: Findings, examples: Examples) -> dict[str, Any]:
    if (found := findings.eight_bit) is None:
        return {}
    index = np.array(sorted(found.images), np.int64)
    x = np.array([found.images[example] for example in index.tolist()], np.uint8)
    return {
        "index_8bit": examples.rows[index],
        "x_8bit": x.reshape(len(index), *examples.x.shape[1:]),
        "predicted_8bit": found.predicted.numpy()[index],
        "distance_8bit": found.distance.numpy()[index],
    }
