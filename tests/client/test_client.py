"""The client against a real service."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import SVC, LinearSVC

import assay as package
from assay.errors import AuthenticationError, InputError, NotFoundError
from assay.schemas.training import AolRequest
from tests.workspace import FEATURES, applicants, credit_pipeline

NUMBERS = FEATURES[:3]


@pytest.fixture
def client(service):
    with package.Client(service.url, service.key, progress=False) as client:
        yield client


@pytest.fixture(scope="module")
def people():
    frame = applicants(600, seed=4)
    return frame.assign(outcome=np.where(frame["label"], "repaid", "defaulted"))


def assert_counts(report, frame, predicted):
    """The report's confusion counts are those of `predicted`, a mask of the positive rows."""
    found = {group.values[0]: (group.tp, group.fp) for group in report.result.attributes[0].groups}
    truth = frame["label"] == 1
    expected = {
        sex: ((predicted & truth & rows).sum(), (predicted & ~truth & rows).sum())
        for sex in ("Female", "Male")
        for rows in [frame["sex"] == sex]
    }
    assert found == expected


def test_the_public_surface():
    assert sorted(package.__all__) == ["AssayError", "Client", "InputError", "ServiceError", "to_onnx"]
    assert all(getattr(package, name).__doc__ for name in package.__all__)


def test_the_same_data_is_uploaded_once_and_changed_data_again(client, people):
    first = client.upload_dataset(people)
    assert client.upload_dataset(people.copy()).id == first.id
    assert client.upload_dataset(people.assign(age=1)).id != first.id
    client.delete_dataset(first.id)
    assert client.upload_dataset(people).id != first.id


def test_what_is_not_a_model_says_what_is(client, people):
    with pytest.raises(InputError, match="Cannot use a function as a model"):
        client.fairness(people, model=lambda rows: 1, protected="sex")


def test_a_wrong_key(service):
    with pytest.raises(AuthenticationError):
        next(package.Client(service.url, "wrong").jobs())


@pytest.mark.parametrize("threshold", [None, 0.9])
def test_a_pipeline_with_text_columns_is_run_by_the_service(client, people, threshold):
    forest = RandomForestClassifier(10, random_state=0)
    pipeline = credit_pipeline(forest).fit(people[FEATURES], people["outcome"])
    report = client.fairness(
        people, model=pipeline, protected="sex", label="outcome", positive="repaid", threshold=threshold
    )
    assert "model" in report.inputs
    assert_counts(report, people, pipeline.predict_proba(people[FEATURES])[:, 1] >= (threshold or 0.51))


@pytest.mark.parametrize(("svm", "converts"), [(LinearSVC, True), (SVC, True), (LinearSVC, False)])
def test_a_threshold_applies_to_the_margin_of_the_positive_class(client, people, monkeypatch, svm, converts):
    if not converts:
        monkeypatch.setitem(sys.modules, "assay._convert.onnx_runner", None)
    pipeline = credit_pipeline(svm()).fit(people[FEATURES], people["outcome"])
    options = {"protected": "sex", "label": "outcome", "positive": "defaulted", "threshold": 0.3}
    report = client.fairness(people, model=pipeline, **options)
    assert ("model" in report.inputs) == converts
    defaulted = pipeline.decision_function(people[FEATURES]) <= -0.3
    assert_counts(report, people.assign(label=1 - people["label"]), defaulted)


@pytest.mark.parametrize("threshold", [None, 0.8])
def test_a_pipeline_that_does_not_convert_predicts_locally_and_says_so(client, people, threshold):
    pipeline = make_pipeline(FunctionTransformer(np.sqrt), LogisticRegression(max_iter=500))
    pipeline.fit(people[NUMBERS].abs(), people["outcome"])
    frame = people.assign(debt=people["debt"].abs(), model_score="the user's own", model_prediction="too")
    options = {"protected": "sex", "label": "outcome", "positive": "defaulted", "threshold": threshold}
    report = client.fairness(frame, model=pipeline, **options)
    assert "model" not in report.inputs
    assert any("FunctionTransformer" in note for note in report.notes)
    defaulted = pipeline.predict_proba(frame[NUMBERS])[:, 0] >= (threshold or 0.5)
    assert_counts(report, frame.assign(label=1 - frame["label"]), defaulted)


@pytest.mark.parametrize(
    ("trained_on", "given"),
    [
        (("North", "north"), ("North", "north")),
        (("1", "?"), ("1", "?")),
        (("north", None), ("north", None)),
        (("north", "south"), ("North", "south")),
        ((" north", " south"), (" north", " south")),
    ],
)
def test_untidy_text_does_not_change_what_the_model_predicts(client, people, trained_on, given):
    past, frame = (people.assign(region=np.where(people["label"], *texts)) for texts in (trained_on, given))
    pipeline = credit_pipeline(LogisticRegression()).set_params(
        columntransformer__onehotencoder__handle_unknown="ignore"
    )
    pipeline.fit(past[FEATURES], past["label"])
    report = client.fairness(frame, model=pipeline, protected="sex", label="label")
    assert_counts(report, frame, pipeline.predict(frame[FEATURES]) == 1)


@pytest.mark.parametrize("converts", [True, False])
@pytest.mark.parametrize("options", [{"threshold": 0}, {"single_output": "logit"}])
def test_a_module_with_one_logit(client, people, monkeypatch, converts, options):
    if not converts:
        monkeypatch.setitem(sys.modules, "assay._convert.onnx_runner", None)
    module = torch.nn.Linear(2, 1)
    module.load_state_dict({"weight": torch.tensor([[-1.0, 1.0]]), "bias": torch.tensor([-30.05])})
    report = client.fairness(
        people, model=module, features=["debt", "income"], protected="sex", label="label", **options
    )
    assert ("model" in report.inputs) == converts
    assert_counts(report, people, people["income"] - people["debt"] > 30.05)
    with pytest.raises(InputError, match="--single-output"):
        client.fairness(people, model=module, features=["debt", "income"], protected="sex")
    with pytest.raises(InputError, match="Pass features="):
        client.fairness(people, model=module, protected="sex")


@pytest.mark.parametrize("converts", [True, False])
def test_a_threshold_applies_to_a_sigmoid_for_each_class_as_it_is(client, people, monkeypatch, converts):
    if not converts:
        monkeypatch.setitem(sys.modules, "assay._convert.onnx_runner", None)
    layer = torch.nn.Linear(1, 2)
    layer.load_state_dict({"weight": torch.tensor([[0.0], [0.1]]), "bias": torch.tensor([1.0, -5.0005])})
    module = torch.nn.Sequential(layer, torch.nn.Sigmoid())
    options = {"features": ["income"], "protected": "sex", "label": "label", "threshold": 0.5}
    assert_counts(client.fairness(people, model=module, **options), people, people["income"] > 50.005)


@pytest.mark.parametrize("library", ["torch", "scikit-learn"])
def test_a_live_linear_model_is_certified_up_to_its_boundary(client, library):
    x = np.array([[0.1, 0], [0.3, 0], [0.9, 0], [-0.1, 0], [-0.3, 0], [-0.9, 0]], np.float32)
    y = (x[:, 0] > 0).astype(int)
    if library == "torch":
        model = torch.nn.Linear(2, 2, bias=False)
        model.load_state_dict({"weight": torch.tensor([[-1.0, 0], [1, 0]])})
    else:
        model = LogisticRegression().fit(x, y)
    report = client.robustness(model, (x, y), eps=np.array([0.2, 0.5]))
    assert [(point.certified, point.broken) for point in report.result.curve] == [(4, 2), (2, 4)]


def test_a_jobs_life_from_the_command_line(assay, workspace, client):
    frame = pd.read_csv("decisions.csv")
    first = client.fairness(
        frame, protected="sex", prediction="prediction", max_gap={"demographic_parity": 0.001}
    )
    assert client.report(first.job_id) == first

    assert first.job_id in assay("jobs", "list", "--kind", "fairness").out
    shown = assay("jobs", "show", first.job_id, "--json", "--output", "out")
    assert (shown.code, json.loads(shown.out)["verdict"]) == (0, "inconclusive")
    assert Path("out/groups.csv").exists()
    assert assay("jobs", "wait", first.job_id).code == 4
    assert assay("jobs", "delete", first.job_id).code == 0
    assert assay("jobs", "show", first.job_id).code == 2

    model = client.upload_model("credit.onnx")
    assert client.download_model(model.id, "copy.onnx").read_bytes() == Path("credit.onnx").read_bytes()
    assert model.id in [
        found["id"] for found in json.loads(assay("models", "list", "--json", "--limit", 999).out)
    ]
    assert assay("models", "delete", model.id).code == 0
    with pytest.raises(NotFoundError):
        client.download_model(model.id, "copy.onnx")


def test_cancelling_from_the_command_line(assay, workspace, client):
    job = client.submit(AolRequest(dataset_id=client.upload_dataset("train.npz").id, seconds=600))
    assert assay("jobs", "cancel", job.id).code == 0
    assert assay("jobs", "wait", job.id).code == 3
    Path("r.md").write_text("An earlier pass")
    assert assay("jobs", "show", job.id, "--markdown=r.md").out == f"{job.id} (train): cancelled\n"
    assert "cancelled" in Path("r.md").read_text()


def test_an_embedded_service_ends_with_a_program_that_never_closes_it(workspace, monkeypatch):
    monkeypatch.delenv("ASSAY_URL")
    monkeypatch.setenv("ASSAY_HOME", str(workspace / "home"))
    script = """
import assay, psutil
client = assay.Client()
client.fairness("decisions.csv", protected="sex", prediction="prediction")
print(*(child.pid for child in psutil.Process().children(recursive=True)))
"""
    children = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not any(psutil.pid_exists(int(child)) for child in children)
    with package.Client(progress=False) as client:
        assert [job.state for job in client.jobs()] == ["succeeded"]
    with pytest.raises(InputError, match="closed"):
        next(client.jobs())
