import csv
from functools import partial
from itertools import count

import pytest

from assay.schemas.fairness import DECISIONS_FILE, Decisions, FairnessOptions
from assay_engine.fairness.job import run_fairness
from assay_engine.job import Context, InputFile


@pytest.fixture
def audit(tmp_path):
    """Runs the job on a file, or on columns. Those named for their part, such as `label`, get it.

    Most tables here are tiny, so rows are shown. `shared` is the same with the product's default.
    """
    numbers, earlier = count(), []

    def run(data, *, model=None, baseline=None, limits=None, **options):
        folder = tmp_path / str(next(numbers))
        (folder / "output").mkdir(parents=True)
        if isinstance(data, dict):
            parts = {
                part: part for part in ("label", "prediction", "score", "weight", "person") if part in data
            }
            options = {"protected": ["group"]} | parts | options
            with (folder / "table.csv").open("w", newline="") as file:
                csv.writer(file).writerows([data, *zip(*data.values(), strict=True)])
            data = folder / "table.csv"
        if model is not None:
            (folder / "model.onnx").write_bytes(model.SerializeToString())
            model = InputFile(folder / "model.onnx", "model.onnx")
        # As the worker does, hand over the baseline's artefact with its result.
        for result, file in earlier:
            if result is baseline and file.exists():
                decisions = Decisions.model_validate_json(file.read_bytes())
                baseline = result.model_copy(update={"decisions": decisions})
        run.output = folder / "output"
        context = Context(run.output, **({"limits": limits} if limits else {}))
        outcome = run_fairness(
            InputFile(data, data.name),
            FairnessOptions(**{"show_rows": True} | options),
            context,
            model=model,
            baseline=baseline,
        )
        # NaN and infinity would come back as null, and so as a different result.
        assert type(outcome.result).model_validate_json(outcome.result.model_dump_json()) == outcome.result
        earlier.append((outcome.result, run.output / DECISIONS_FILE))
        return outcome

    return run


@pytest.fixture
def shared(audit):
    return partial(audit, show_rows=FairnessOptions.model_fields["show_rows"].default)
