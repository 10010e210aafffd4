"""From a claimed job to its child's task, and from the child's findings to the report."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from assay.schemas.base import overall_verdict
from assay.schemas.report import FileInfo, Report
from assay_store.jobs import find_file, get_report
from assay_store.leases import CHECKPOINT, Claim
from assay_store.references import blob_key, describe
from assay_store.store import Store
from assay_store.uploads import INPUTS, get_upload
from assay_worker.protocol import OUTCOME, OUTPUT, Task


def prepare(store: Store, claim: Claim, folder: Path, device: str) -> tuple[Task, dict[str, FileInfo]]:
    """The child has no credentials, so it is handed its inputs as local files."""

    def fetch(sha256: str) -> str:
        return str(store.blobs.fetch(blob_key(claim.project_id, sha256), folder))

    infos: dict[str, FileInfo] = {}
    inputs: dict[str, tuple[str, str]] = {}
    for role, kind in INPUTS.items():
        if upload_id := claim.request.get(f"{role}_id"):
            upload = get_upload(store, claim.project_id, kind, upload_id)
            infos[role] = FileInfo.model_validate(upload, from_attributes=True)
            inputs[role] = fetch(upload.sha256), upload.name
    if baseline_id := claim.request.get("baseline_job_id"):
        baseline = folder / "baseline.json"
        baseline.write_bytes(get_report(store, claim.project_id, baseline_id).encode())
        infos["baseline"] = describe(baseline, baseline_id)
        inputs["baseline"] = str(baseline), baseline_id
    checkpoint = find_file(store, claim.project_id, claim.id, CHECKPOINT, CHECKPOINT)
    task: Task = {
        "request": claim.request,
        "inputs": inputs,
        "folder": str(folder),
        "checkpoint": fetch(checkpoint.sha256) if checkpoint else None,
        "seed": claim.seed,
        "device": device,
        "limits": store.settings.limits.model_dump(),
    }
    return task, infos


def write_up(claim: Claim, folder: Path, inputs: dict[str, FileInfo]) -> tuple[Report[Any], list[Path]]:
    findings = json.loads((folder / OUTCOME).read_bytes())
    files = sorted((folder / OUTPUT).iterdir())
    report = Report[Any](
        job_id=claim.id,
        kind=claim.kind,
        verdict=overall_verdict(check["verdict"] for check in findings["checks"]),
        artefacts=[describe(file, file.name) for file in files],
        inputs=inputs,
        parameters=claim.request | {"seed": claim.seed},
        seed=claim.seed,
        created_at=datetime.now(UTC),
        **findings,
    )
    return report, files
