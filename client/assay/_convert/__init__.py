"""Live models to ONNX, on the user's machine: the service runs no pickle, since loading one runs code."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeGuard

from assay._data import is_frame
from assay.errors import ConversionError, InputError

if TYPE_CHECKING:
    import torch


class Estimator(Protocol):
    def predict(self, features: Any, /) -> Any: ...


LiveModel: TypeAlias = "torch.nn.Module | Estimator"


def to_onnx(model: LiveModel, example: Any, path: str | os.PathLike[str]) -> Path:
    """Write a torch module or a scikit-learn classifier as ONNX, or raise `ConversionError`.

    `example` is a batch as the model takes it. The file must agree with the model on all of it. It keeps
    the names of the columns that an estimator was fitted on, or else those of an `example` DataFrame.
    """
    require_live(model)
    with needing_convert_extra():
        if is_module(model):
            from assay._convert.module import convert_module

            content = convert_module(model, example)
        else:
            from assay._convert.estimator import convert_estimator

            content = convert_estimator(model, example)
        if names := _feature_names(model, example):
            content = _with_feature_names(content, names)
    Path(path).write_bytes(content)
    return Path(path)


def _feature_names(model: object, example: Any) -> list[str]:
    names = list(getattr(model, "feature_names_in_", example.columns if is_frame(example) else ()))
    # A DataFrame that was made from an array only numbers its columns.
    return names if all(isinstance(name, str) for name in names) else []


def _with_feature_names(content: bytes, names: list[str]) -> bytes:
    import onnx

    model = onnx.load_from_string(content)
    if len(model.graph.input) == 1:
        model.metadata_props.add(key="features", value=json.dumps(names))
    return bytes(model.SerializeToString())


def is_module(model: object) -> TypeGuard["torch.nn.Module"]:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def require_live(model: object) -> None:
    if not (is_module(model) or hasattr(model, "predict")):
        raise InputError(
            f"Cannot use a {type(model).__name__} as a model. Give the path of an ONNX file, "
            "a torch module or a fitted scikit-learn classifier."
        )


@contextmanager
def needing_convert_extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConversionError(
            f"Converting a live model needs {error.name}: install Assay's [convert] extra."
        ) from error


def first_line(error: BaseException) -> str:
    """Exporters' messages run to pages."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)[:300]
