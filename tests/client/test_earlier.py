"""A run that fails leaves no earlier pass in its outputs, and destroys no input."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from assay._api import Api

AUDIT = ["fairness", "decisions.csv", "--protected", "sex", "--prediction", "prediction"]
AUDIT += ["--max-gap", "demographic_parity=0.2"]
TOML = '[fairness.a]\ndata = "decisions.csv"\nprotected = "sex"\nprediction = "prediction"\ndecimal = "."\n'
TOML += "max_gap = {demographic_parity = 0.2}\n"
# No telling suffixes: an earlier report is known by what it holds.
OUTPUTS = ["--html", "page", "--junit=cases", "--markdown", "summary", "--output", "out"]


@pytest.fixture(autouse=True)
def files(assay, service, monkeypatch):
    monkeypatch.setenv("ASSAY_URL", service.url)
    monkeypatch.setenv("ASSAY_API_KEY", service.key)
    Path("decisions.csv").write_text("sex,prediction\n" + "F,1\nF,0\nM,1\nM,0\n" * 200)
    Path("assay.toml").write_text(TOML)


def saved():
    return sorted(path.as_posix() for path in Path("out").rglob("[!.]*") if path.is_file())


def assert_no_pass():
    assert ElementTree.parse("cases").getroot().get("errors") == "1"
    assert "Error" in Path("page").read_text()
    assert Path("summary").read_text().startswith("**Error.**")
    assert saved() == []


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        (AUDIT, [*AUDIT, "--max-gaps", "accuracy=0.1", *OUTPUTS]),
        (AUDIT, ["fairnes", *AUDIT[1:], *OUTPUTS]),
        (AUDIT, [*AUDIT, "--decimal", ".", *OUTPUTS, "--seed"]),
        (AUDIT, [*AUDIT, "--htlm", "page", "--junt=cases", "--markdwn", "summary", "--ouput", "out"]),
        (AUDIT, [*AUDIT, *OUTPUTS, "--html", "decisions.csv"]),
        (AUDIT, [*AUDIT, *OUTPUTS, "--url", "nowhere"]),
        (["check"], ["check", "--jsno", *OUTPUTS]),
        (["check"], ["check", "asay.toml", *OUTPUTS]),
    ],
)
def test_a_mistake_leaves_no_earlier_pass(assay, good, bad):
    data = Path("decisions.csv").read_text()
    assert assay(*good, *OUTPUTS).code == 0
    assert saved()
    assert assay(*bad).code == 2
    assert_no_pass()
    assert Path("decisions.csv").read_text() == data


@pytest.mark.parametrize("text", ["[fairness.a", TOML.replace("max_gap", "max_gaps"), ""])
def test_a_bad_list_of_audits_leaves_no_earlier_pass(assay, text):
    assert assay("check", *OUTPUTS).code == 0
    Path("assay.toml").write_text(text)
    assert assay("check", *OUTPUTS).code == 2
    assert_no_pass()


@pytest.mark.parametrize("command", [AUDIT, ["check"]])
def test_the_pass_is_gone_before_the_job_starts_so_even_a_kill_leaves_none(assay, monkeypatch, command):
    def interrupt(*arguments, **options):
        assert_no_pass()
        raise KeyboardInterrupt

    assert assay(*command, *OUTPUTS).code == 0
    monkeypatch.setattr(Api, "run", interrupt)
    assert assay(*command, *OUTPUTS).code == 130
    assert_no_pass()


@pytest.mark.parametrize(
    "arguments",
    [
        ["fairness", "--html", "decisions.csv", "--protected", "sex"],
        ["fairness", "table.md", "--markdown", "./table.md", "--typo"],
        ["sources", "folder", "--markdown", "folder/table.md", "--html", "folder/new.html", "--typo"],
        ["check", "bad.toml", "--html", "decisions.csv", "--markdown", "table.md"],
        ["check", "--junit", "assay.toml"],
        [*AUDIT, "--html", "page.html", "--help"],
    ],
)
def test_no_input_is_touched(assay, arguments):
    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    Path("folder").mkdir()
    for name in ("table.md", "folder/table.md"):
        Path(name).write_text("# a remark\nsex,prediction\n")
    Path("bad.toml").write_text(TOML + '[fairness.b]\ndata = "table.md')
    before = contents()
    assay(*arguments)
    assert contents() == before


def test_only_this_commands_unchanged_artefacts_go(assay):
    assay(*AUDIT, "--output", "out")
    Path("out/mine.csv").write_text("mine")
    before = saved()
    assert "out/groups.csv" in before
    assay("sources", "--typo", "--output", "out")
    assert saved() == before
    assay("fairness", "out/groups.csv", "--typo", "--output", "out")
    assert saved() == ["out/groups.csv", "out/mine.csv"]
    Path("out/groups.csv").write_text("edited")
    assay(*AUDIT, "--typo", "--output", "out")
    assert saved() == ["out/groups.csv", "out/mine.csv"]


def test_two_lists_of_audits_share_a_folder(assay):
    Path("other.toml").write_text(TOML.replace("fairness.a", "fairness.b"))
    assert [assay("check", name, "--output", "out").code for name in ("assay.toml", "other.toml")] == [0, 0]
    assert {"out/fairness.a/report.json", "out/fairness.b/report.json"} <= set(saved())


def test_the_pass_is_gone_before_any_slow_import(assay):
    assert assay(*AUDIT, *OUTPUTS).code == 0
    script = """
import os, sys
slow = {"typer", "pydantic", "httpx", "numpy"}
sys.addaudithook(lambda event, values: event == "import" and values[0] in slow and os._exit(9))
from assay.cli import main
main()
"""
    assert subprocess.run([sys.executable, "-c", script, *AUDIT, *OUTPUTS], check=False).returncode == 9
    assert [Path(name).read_text() for name in ("page", "cases", "summary")] == [""] * 3
    assert saved() == []


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="Needs a device that is always full.")
def test_a_full_stdout_is_an_error_without_a_traceback():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "assay", *AUDIT, *OUTPUTS]
        ran = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert ran.returncode == 2
    assert ran.stderr.splitlines()[-1] == "Error: Cannot write to standard output: No space left on device."
    assert_no_pass()


@pytest.mark.parametrize("text", ["[fairness.a", TOML.replace("decisions.csv", "missing.csv")])
def test_check_prints_json_even_if_no_audit_runs(assay, text):
    Path("assay.toml").write_text(text)
    ran = assay("check", "--json")
    assert (ran.code, json.loads(ran.out)["verdict"]) == (2, "error")
