"""`assay jobs`."""

from itertools import islice
from typing import Annotated

import typer

from assay._api import Api
from assay.commands.listing import Json, Limit, show_list, when
from assay.commands.outputs import Outputs, Url, deliver, recording_errors, with_outputs
from assay.commands.streams import say
from assay.schemas.resources import JobKind, JobState
from assay.text import log_line

jobs = typer.Typer()
JobId = Annotated[str, typer.Argument(metavar="JOB", help="A job's id.")]
JobIds = Annotated[list[str], typer.Argument(metavar="JOB...", help="One or more jobs' ids.")]


@jobs.command("list")
def list_jobs(
    state: Annotated[JobState | None, typer.Option(help="Only jobs in this state.")] = None,
    kind: Annotated[JobKind | None, typer.Option(help="Only jobs of this kind.")] = None,
    limit: Limit = 20,
    json: Json = False,
    url: Url = None,
) -> None:
    """List the project's jobs, newest first."""
    with Api(url) as api:
        found = list(islice(api.jobs(state=state, kind=kind), limit))
    rows = [
        [job.id, job.kind, job.state, job.verdict or "-", when(job.created_at), job.headline or ""]
        for job in found
    ]
    show_list(found, ["JOB", "KIND", "STATE", "VERDICT", "CREATED", "FINDING"], rows, json=json)


@jobs.command()
@with_outputs
def show(job_id: JobId, outputs: Outputs, url: Url = None) -> None:
    """Show a job's report, or its state if it has none.

    The exit code is 0 whatever the verdict: `wait` is the gate.
    """
    outputs.prepare()
    with recording_errors(job_id, outputs), Api(url) as api:
        job = api.job(job_id)
        if job.state == "succeeded":
            deliver(api, job, outputs)
            return
    detail = job.error or (None if job.finished else job.progress)
    state = log_line(f"{job.id} ({job.kind}): {job.state}" + (f". {detail.message}" if detail else ""))
    outputs.write_error(job_id, state)
    say(job.model_dump_json(indent=2) if outputs.json else state)


@jobs.command()
@with_outputs
def wait(
    job_id: JobId,
    outputs: Outputs,
    timeout: Annotated[float | None, typer.Option(min=0, help="Seconds after which to give up.")] = None,
    url: Url = None,
) -> None:
    """Wait for a job, show its report, and exit with its verdict's code."""
    outputs.prepare()
    with recording_errors(job_id, outputs), Api(url) as api:
        code = deliver(api, api.wait(job_id, timeout=timeout), outputs)
    raise typer.Exit(code)


@jobs.command()
def cancel(job_ids: JobIds, url: Url = None) -> None:
    """Stop jobs that are queued or running."""
    with Api(url) as api:
        for job_id in job_ids:
            say(f"{job_id}: {api.cancel(job_id).state}")


@jobs.command()
def delete(job_ids: JobIds, url: Url = None) -> None:
    """Delete jobs, with their reports and artefacts."""
    with Api(url) as api:
        for job_id in job_ids:
            api.delete_job(job_id)
            say(f"{job_id}: deleted")
