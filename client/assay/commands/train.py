"""`assay train aol` and `assay train adversarial`."""

from assay.commands.job_command import JobCommand
from assay.schemas.training import AdversarialRequest, AolRequest

_DATA = {
    "data": "An .npz with x and y, a folder or zip of images by class, or a table of numbers.",
    "test": "Held-out examples for the report. Left out, a part of DATA is held out.",
}

aol = JobCommand(
    AolRequest,
    about="""Train a network whose robustness can be proved.

    Its layers are 1-Lipschitz (AOL), so one forward pass certifies an example in L2. The result is a plain
    ONNX file, stored as a model; --output DIR saves it. Its figures come from the robustness job.
    """,
    inputs=_DATA,
)

adversarial = JobCommand(
    AdversarialRequest,
    about="""Train an ordinary network to resist attack.

    Each batch is attacked (PGD) before it is learnt from. The result is a plain ONNX file, stored as a model;
    --output DIR saves it. Its figures come from the robustness job.
    """,
    inputs=_DATA | {"model": "An ONNX file, or the id of a stored model, to go on training."},
)
