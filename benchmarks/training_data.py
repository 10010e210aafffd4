"""Fashion-MNIST and CIFAR-10 as the .npz files that the training jobs read."""

import gzip
import subprocess
import sys
from pathlib import Path

import numpy as np

from assay_engine.job import InputFile
from benchmarks.harness import REFERENCE_DATA

FASHION = Path("/usr/share/datasets/fashion-mnist")
CIFAR = REFERENCE_DATA / "images" / "cifar10" / "unpack.py"


def _idx(name, header):
    return np.frombuffer(gzip.decompress((FASHION / name).read_bytes()), np.uint8, offset=header)


def _write_fashion(folder):
    for split, stem in (("train", "train"), ("test", "t10k")):
        x = _idx(f"{stem}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
        np.savez(folder / f"fashion_{split}.npz", x=x, y=_idx(f"{stem}-labels-idx1-ubyte.gz", 8))


def files(name, folder):
    """The training and test files of `fashion` or `cifar10`, written into `folder` unless there; or None."""
    paths = [folder / f"{name}_{split}.npz" for split in ("train", "test")]
    if not paths[0].exists():
        if name == "fashion" and FASHION.exists():
            _write_fashion(folder)
        elif name == "cifar10" and CIFAR.exists():
            subprocess.run([sys.executable, CIFAR, folder], check=True)
        else:
            return None
    return [InputFile(path, path.name) for path in paths]
