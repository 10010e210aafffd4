"""`assay sources`."""

from assay.commands.job_command import JobCommand
from assay.schemas.sources import SourcesRequest

sources = JobCommand(
    SourcesRequest,
    about="""Find which sources of a training set to trust.

    Each source is trusted, differs (kept), rejected or too_small (kept), with the reason. The kept rows are
    merged into one file. With --fail-on-rejected, the exit code is a gate.
    """,
    inputs={"bundle": "A folder or zip with one table or .npz a source, or one table with --source-column."},
)
