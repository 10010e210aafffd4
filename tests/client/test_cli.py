"""The command line against a scripted service: what it sends, prints and exits with."""

import hashlib
import json
import os
import pty
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from xml.etree import ElementTree

import pytest

from assay import cli
from assay._api import Api
from tests.client.stand_in import HANG_UP, job, page, problem, upload

FAIRNESS = ["fairness", "table.csv", "--protected", "sex", "--prediction", "hired"]
COMMAND = [sys.executable, "-m", "assay"]


@pytest.fixture(autouse=True)
def scripted(stand_in, assay, pauses, monkeypatch):
    monkeypatch.setenv("ASSAY_URL", stand_in.url)
    monkeypatch.setenv("ASSAY_API_KEY", "key")
    Path("table.csv").write_text("sex,hired")
    stand_in.answer("GET /v1/datasets", page(upload()))
    stand_in.answer("GET /v1/models", page(upload(id="model_1")))
    stand_in.answer("POST /v1/jobs", job("queued"))
    stand_in.answer("GET /v1/jobs/job_1", job())
    stand_in.answer("GET /v1/jobs/job_1/report", lambda request: f"as {request.query['format']}".encode())


def submitted(stand_in):
    return json.loads(stand_in.requests("POST /v1/jobs")[0].body)


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        (job(), 0),
        (job(verdict="pass"), 0),
        (job(verdict="fail"), 1),
        (job(verdict="inconclusive"), 4),
        (job("failed", error={"cause": "bad_input", "message": "No such column."}), 2),
        (job("failed", error={"cause": "timeout", "message": "Too slow."}), 3),
        (job("cancelled"), 3),
        (problem(401), 2),
        (problem(503), 3),
    ],
)
def test_exit_codes(assay, stand_in, ending, code):
    stand_in.answer("GET /v1/jobs/job_1", ending)
    for arguments in (FAIRNESS, ["jobs", "wait", "job_1"]):
        ran = assay(*arguments)
        assert (ran.code, ran.out) == (code, "" if code in (2, 3) else "as text\n")
        assert "Traceback" not in ran.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Commands:"),
        (["fairnes"], "Did you mean 'fairness'"),
        (["fairness", "table.csv"], "--protected"),
        (["fairness", "tabel.csv", *FAIRNESS[2:]], "no file or folder at tabel.csv"),
        ([*FAIRNESS, "--max-gaps", "accuracy=0.1"], "No such option"),
        ([*FAIRNESS, "--max-gap", "0.1"], "takes KEY=VALUE"),
        ([*FAIRNESS, "--max-gap", "parity=0.1"], "demographic_parity"),
        ([*FAIRNESS, "--max-gap", "accuracy=0.1", "--max-gap", "accuracy=0.9"], "twice"),
        ([*FAIRNESS, "--prediction", "other"], "takes one value"),
        ([*FAIRNESS, "--min-impact-ratio", "0.8"], "needs --favourable"),
        ([*FAIRNESS, "--min-impact-ratio", "nan", "--favourable", "1"], "finite"),
        ([*FAIRNESS, "--html", "table.csv"], "would overwrite table.csv"),
        ([*FAIRNESS, "--html", "out", "--junit", "out"], "would overwrite out"),
        (["sources", ".", "--label", "hired", "--output", "kept"], "next run would read it as data"),
        ([*FAIRNESS, "--output", "table.csv"], "cannot use table.csv"),
        (["robustness", "table.csv", "table.csv", "--norm", "linf"], "needs --eps"),
    ],
)
def test_a_mistake_is_exit_code_2_before_anything_is_sent(assay, stand_in, arguments, message):
    ran = assay(*arguments)
    assert (ran.code, stand_in.seen) == (2, [])
    assert message in ran.out + ran.err
    assert Path("table.csv").read_text() == "sex,hired"


def test_a_bug_is_not_taken_for_a_failed_gate(assay, monkeypatch):
    for error in (EOFError, ZeroDivisionError, BrokenPipeError):
        monkeypatch.setattr(Api, "run", lambda *arguments, error=error: (_ for _ in ()).throw(error()))
        assert assay(*FAIRNESS).code == 3


def test_options_reach_the_request_in_the_schemas_shapes(assay, stand_in):
    options = "--eps 36/255 --eps 0.5 --mean 0.1,-0.2 --range age=18: --frozen a,b --seed 7"
    assert assay("robustness", "table.csv", "dataset_0123456789ab", *options.split()).code == 0
    expected = {"eps": [36 / 255, 0.5], "mean": [0.1, -0.2], "range": {"age": [18, None]}, "frozen": ["a,b"]}
    expected |= {"seed": 7, "model_id": "model_1", "dataset_id": "dataset_0123456789ab"}
    assert submitted(stand_in).items() >= expected.items()


def test_flags_and_lists_within_pairs(assay, stand_in):
    assay(*FAIRNESS, "--protected", "age", "--bands", "age=25,45", "--gate-intersections")
    expected = {"protected": ["sex", "age"], "bands": {"age": [25, 45]}, "gate_intersections": True}
    assert submitted(stand_in).items() >= expected.items()


def test_json_is_alone_on_stdout_and_progress_is_plain_lines(assay, stand_in):
    running = job("running", progress={"fraction": 0.5, "message": "column \x1b[2J\n::error::"})
    stand_in.answer("GET /v1/jobs/job_1", running, running, job())
    ran = assay(*FAIRNESS, "--json", "--html", "a/r.html", "--junit", "r.xml", "--markdown", "r.md")
    assert (ran.out, ran.err) == ("as json\n", "fairness: column \\x1b[2J ::error:: (50%)\n")
    assert [Path(name).read_text() for name in ("a/r.html", "r.xml", "r.md")] == [
        "as html",
        "as junit",
        "as markdown",
    ]


def test_an_error_replaces_an_earlier_runs_report(assay, stand_in):
    Path("r.xml").write_text("<testsuite/>")
    stand_in.answer("GET /v1/jobs/job_1", job("failed", error={"cause": "bad_input", "message": "No <b>\0."}))
    assay(*FAIRNESS, "--junit", "r.xml", "--html", "r.html")
    assert ElementTree.parse("r.xml").find(".//error").get("message") == r"No <b>\x00."
    assert "No &lt;b&gt;" in Path("r.html").read_text()


@pytest.mark.parametrize("name", cli.COMMANDS)
def test_every_command_has_help(assay, name):
    ran = assay(*name.split(), "--help")
    assert (ran.code, ran.out.split()[2 : 2 + len(name.split())]) == (0, name.split())


def test_help_loads_no_command():
    script = "import sys; from assay.cli import run; run(['--help']); print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1].split())
    assert "typer" in loaded
    assert not loaded & {"httpx", "rich", "numpy", "assay.schemas"}


@pytest.mark.parametrize(
    ("number", "route"), [(signal.SIGINT, "POST /v1/jobs"), (signal.SIGTERM, "GET /v1/jobs/job_1")]
)
def test_an_interrupt_cancels_the_job_even_before_its_id_is_known(stand_in, number, route):
    asked, released = threading.Event(), threading.Event()
    stand_in.answer(route, lambda request: (asked.set(), released.wait(), HANG_UP)[-1], job("queued"))
    stand_in.answer("POST /v1/jobs/job_1/cancel", job("cancelled"))
    # A shell's background jobs inherit an ignored SIGINT.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen([*COMMAND, *FAIRNESS]) as process:
        signal.signal(signal.SIGINT, previous)
        asked.wait()
        process.send_signal(number)
    released.set()
    assert process.returncode == 128 + number
    assert stand_in.seen[-1].route == "POST /v1/jobs/job_1/cancel"
    assert len({request.headers["Idempotency-Key"] for request in stand_in.requests("POST /v1/jobs")}) == 1


@pytest.mark.parametrize(("ending", "code"), [(job(verdict="pass"), 0), (problem(404), 2)])
def test_closed_pipes_do_not_change_the_exit_code(stand_in, ending, code):
    stand_in.answer("GET /v1/jobs/job_1", job("running"), ending)
    with subprocess.Popen([*COMMAND, *FAIRNESS], stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        process.stdout.close()
    assert process.returncode == code


def test_a_terminal_gets_bars_and_the_summary_is_utf_8_in_any_locale(stand_in):
    stand_in.answer("GET /v1/datasets", page())
    stand_in.answer("POST /v1/datasets", upload(hashlib.sha256(b"sex,hired").hexdigest()))
    running = job("running", progress={"fraction": 0.5, "message": "[/bold]"})
    stand_in.answer("GET /v1/jobs/job_1", running, job(verdict="inconclusive"))
    stand_in.answer("GET /v1/jobs/job_1/report", "女性".encode())
    terminal, stderr = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "PYTHONIOENCODING": "cp1252"}
    with subprocess.Popen(
        [*COMMAND, *FAIRNESS], stdout=subprocess.PIPE, stderr=stderr, env=environment
    ) as process:
        os.close(stderr)
        shown = b""
        with suppress(OSError), os.fdopen(terminal, "rb", buffering=0) as screen:
            while chunk := screen.read(4096):
                shown += chunk
        assert process.stdout.read().decode() == "女性\n"
    assert process.returncode == 4
    assert all(
        text in shown.decode("cp1252") for text in ("50%", "[/bold]", "table.csv", "uploading", "fairness")
    )
