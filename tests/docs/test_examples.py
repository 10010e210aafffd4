"""The files in examples/, as far as they run without the CI systems themselves."""

import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
import yaml

from tests.needs import program
from tests.workspace import ROOT, shell

EXAMPLES = ROOT / "examples"


@pytest.fixture
def repository(workspace):
    shutil.copytree(EXAMPLES, workspace, dirs_exist_ok=True)
    Path("unfair.csv").write_text("sex,label,prediction\n" + "F,1,0\nF,0,0\nM,1,1\nM,0,1\n" * 50)


def test_the_github_workflow_is_valid():
    linted = shell(f"'{program('actionlint')}' '{EXAMPLES}/github-actions.yml'")
    assert linted.returncode == 0, linted.stdout


def test_the_github_workflow_writes_a_summary_and_its_artifact(repository):
    *_, audit, keep = yaml.safe_load(Path("github-actions.yml").read_text())["jobs"]["audit"]["steps"]
    ran = shell(audit["run"], GITHUB_STEP_SUMMARY="summary.md")
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert Path("summary.md").read_text().startswith("## Assay: PASS (3 pass)")
    assert len(list(Path(keep["with"]["path"]).glob("*/report.html"))) == 3


def test_the_gitlab_job_fails_on_a_gate_and_still_leaves_its_artifacts(repository):
    job = yaml.safe_load(Path("gitlab-ci.yml").read_text())["assay"]
    audits = Path("assay.toml").read_text()
    Path("assay.toml").write_text(audits[audits.index("[fairness.") :].replace("decisions.csv", "unfair.csv"))
    ran = shell("\n".join(job["script"]))
    assert ran.returncode == 1, ran.stdout + ran.stderr
    assert ElementTree.parse(job["artifacts"]["reports"]["junit"]).getroot().get("failures") == "2"
    assert all(Path(path).exists() for path in job["artifacts"]["paths"])


def test_the_pytest_example_passes(repository):
    ran = shell("python -m pytest -q -p no:cacheprovider test_gates.py", PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert "3 passed" in ran.stdout, ran.stdout


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ("decisions.csv", 0),
        ("unfair.csv", 1),
        ("loans.csv", 2),
        ("decisions.csv 7", 2),
        ("decisions.csv 0.001", 4),
    ],
)
def test_the_curl_example_gives_the_commands_exit_codes(repository, arguments, code):
    program("curl"), program("jq")
    ran = shell(f"./curl.sh {arguments}")
    assert ran.returncode == code, ran.stdout + ran.stderr
