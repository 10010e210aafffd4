import subprocess
import sys
from pathlib import Path

from assay.service import embedded
from tests.service.calls import Project


def test_every_route_has_a_description_and_an_example(project):
    for path, operations in project.get("/openapi.json").json()["paths"].items():
        for operation in operations.values():
            prose, _, example = operation["description"].partition("```")
            assert len(prose.strip()) > 10, path
            assert "curl" in example, path


def test_the_docs_page_loads_only_our_own_files(project):
    page = project.get("/docs").text
    assert "//" not in page
    for name in ("swagger-ui.css", "swagger-ui-bundle.js", "docs.js"):
        assert f"/docs/{name}" in page
        assert project.get(f"/docs/{name}").status_code == 200


def test_generated_requests_meet_no_server_error_and_get_documented_answers(tmp_path):
    with embedded(home=tmp_path / "home") as (url, key):
        project = Project(url, key)
        project.report(project.submit(project.fairness()))
        checks = (
            "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
        )
        command = [
            Path(sys.executable).with_name("schemathesis"),
            "run",
            f"{url}/openapi.json",
            f"--checks={checks}",
        ]
        command += ["--seed=1", "--max-examples=10", "--phases=examples,fuzzing", "--request-timeout=60"]
        command += ["--suppress-health-check=all", f"--header=Authorization: Bearer {key}"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr
    assert "passed" in done.stdout
