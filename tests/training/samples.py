"""Small data sets for the training tests, as uploads."""

from functools import cache

import numpy as np
import onnxruntime
from sklearn.datasets import load_digits

from assay_engine.job import Context, InputFile


@cache
def digits():
    """uint8 images (1797, 1, 8, 8) and their labels."""
    data = load_digits()
    return (data.images[:, None] * 255 / 16).round().astype(np.uint8), data.target


def arrays(folder, x, y, name="data.npz"):
    np.savez(folder / name, x=x, y=y)
    return InputFile(folder / name, name)


def table(folder, frame, name="data.csv"):
    frame.to_csv(folder / name, index=False)
    return InputFile(folder / name, name)


def context_in(folder, name="output", **fields):
    (folder / name).mkdir()
    return Context(folder / name, **fields)


def exported(context):
    return InputFile(context.output / "model.onnx", "model.onnx")


def predictions(context, x):
    session = onnxruntime.InferenceSession(exported(context).path)
    return session.run(None, {"input": x.astype(np.float32)})[0].argmax(1)
