"""`assay robustness`."""

from assay.commands.job_command import JobCommand
from assay.schemas.robustness import RobustnessRequest

robustness = JobCommand(
    RobustnessRequest,
    about="""Certify and attack a classifier.

    At each eps, every example is certified (proved: no change of that size alters its prediction), broken
    (such a change was found), unknown or misclassified. With --min-certified, the exit code is a gate.
    """,
    inputs={
        "model": "An ONNX file, or the id of a stored model. Its .onnx.data is sent along.",
        "data": "An .npz with x and y, a folder or zip of images by class, or a table of numbers.",
    },
)
