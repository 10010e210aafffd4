"""`assay train fair`."""

from assay.commands.job_command import JobCommand
from assay.schemas.fair_training import FairRequest

fair = JobCommand(
    FairRequest,
    about="""Train a fair classifier on the sources that can be trusted.

    The sources are audited and merged, and the model is exported as ONNX that takes the raw columns. The
    report audits that file on held-out rows, beside the same training on every source.
    """,
    inputs={
        "data": "One table, a folder or zip with one table a source, or one table with --source-column.",
        "test": "A table of held-out rows. Left out, a part of the kept sources is held out.",
    },
)
