import os

from assay import Client
from assay.service import embedded
from tests.training.samples import digits

# Loaded by each job's process: it saves checkpoints at once, and the first to reach step 20 is killed.
SITECUSTOMIZE = """
import os, pathlib, signal
from assay_engine.training.learning import loop

loop.CHECKPOINT_SECONDS = 0
step, killed = loop.Loop._step, pathlib.Path(__file__).with_name("killed")

def step_or_die(self):
    if self.history.step == 20 and not killed.exists():
        killed.touch()
        os.kill(os.getpid(), signal.SIGKILL)
    step(self)

loop.Loop._step = step_or_die
"""


def test_a_job_whose_process_is_killed_resumes_to_the_same_model(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    x, y = digits()
    with embedded(home=tmp_path / "home") as (url, key), Client(url, key, progress=False) as client:
        killed, whole = (client.train_aol((x[:320], y[:320]), epochs=4, eps=0.1, seed=1) for _ in range(2))
    assert (killed.result.resumed, whole.result.resumed) == (True, False)
    assert killed.artefacts == whole.artefacts
