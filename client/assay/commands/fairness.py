"""`assay fairness`."""

from assay.commands.job_command import JobCommand
from assay.schemas.fairness import FairnessRequest

fairness = JobCommand(
    FairnessRequest,
    about="""Audit predictions, scores or a model for gaps between groups.

    Every rate and gap has a 95% interval. With --max-gap, --min-impact-ratio or --baseline, the exit code is
    a gate decided on that interval: pass, fail, or inconclusive where the rows are too few to tell.
    """,
    inputs={
        "table": "A CSV, TSV, Parquet, xlsx or JSON Lines file, or the id of a stored one.",
        "model": "An ONNX file to run on the table, or the id of a stored model.",
        "baseline": "The id of an earlier fairness job. No two groups' gap may grow past --max-regression.",
    },
)
