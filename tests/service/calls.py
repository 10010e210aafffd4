"""A project's calls in plain HTTP, and small inputs whose right answers can be counted by eye."""

import io

import httpx
import numpy as np
from onnx import TensorProto, helper, numpy_helper

from assay_store.keys import authenticate
from tests.service.processes import eventually

# Group a is selected 3 times in 4, and b once in 4.
TABLE = b"group,chosen\n" + b"a,1\na,1\na,1\na,0\nb,1\nb,0\nb,0\nb,0\n" * 10
PARITY_GAP = 0.5


def identity_model():
    """Its logits are its two inputs, so (1, 0) is exactly 1/√2 from the boundary."""
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"])],
        "identity",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 2])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, ["n", 2])],
        [numpy_helper.from_array(np.eye(2, dtype=np.float32), "w")],
    )
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    ).SerializeToString()


def corners(copies=20):
    file = io.BytesIO()
    np.savez(file, x=np.tile(np.eye(2, dtype=np.float32), (copies, 1)), y=np.tile([0, 1], copies))
    return file.getvalue()


def bundle():
    """Five sources in which y follows x, but for s3 and s4, where it is flipped."""
    x = np.random.default_rng(0).normal(size=(5, 200))
    rows = [
        f"s{source},{value:.3f},{int((value > 0) != (source > 2))}"
        for source in range(5)
        for value in x[source]
    ]
    return "\n".join(["source,x,y", *rows]).encode()


class Project(httpx.Client):
    def __init__(self, url, key):
        super().__init__(base_url=url, headers={"Authorization": f"Bearer {key}"}, timeout=120, verify=False)
        self.key = key

    def upload(self, content=TABLE, name="table.csv", kind="datasets"):
        return (
            self.post(f"/v1/{kind}", content=content, params={"name": name}).raise_for_status().json()["id"]
        )

    def submit(self, request, **options):
        return self.post("/v1/jobs", json=request, **options).raise_for_status().json()["id"]

    def fairness(self, dataset=None, **options):
        dataset = dataset or self.upload()
        return {
            "kind": "fairness",
            "dataset_id": dataset,
            "protected": ["group"],
            "prediction": "chosen",
        } | options

    def robustness(self):
        ids = {
            "model_id": self.upload(identity_model(), "m.onnx", "models"),
            "dataset_id": self.upload(corners(), "x.npz"),
        }
        return {"kind": "robustness", "eps": [0.7, 0.72]} | ids

    def sources(self):
        options = {"label": "y", "source_column": "source", "method": "flea"}
        return {"kind": "sources", "dataset_id": self.upload(bundle())} | options

    def training(self, **budget):
        return {"kind": "train", "method": "aol", "dataset_id": self.upload(corners(), "x.npz")} | budget

    def job(self, job_id, wait=0):
        return self.get(f"/v1/jobs/{job_id}", params={"wait": wait}).raise_for_status().json()

    def ended(self, job_id):
        return eventually(lambda: (job := self.job(job_id, 5))["finished_at"] and job, f"{job_id} to end")

    def running(self, job_id):
        eventually(lambda: (self.job(job_id)["progress"] or {}).get("fraction"), f"{job_id} to make progress")

    def report(self, job_id):
        job = self.ended(job_id)
        assert job["state"] == "succeeded", job
        return self.get(f"/v1/jobs/{job_id}/report").raise_for_status().json()


def caller_of(store, key):
    return authenticate(store, [key])[key]


def parity_gap(report):
    return report["result"]["attributes"][0]["gaps"]["demographic_parity"]["value"]
