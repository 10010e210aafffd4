"""A scikit-learn classifier or pipeline to ONNX, accepted only if it decides every given row as before."""

import copy
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from assay._convert import first_line
from assay._data import as_array, is_frame
from assay.errors import ConversionError, InputError

Feed = dict[str, NDArray[Any]]


def predictions_of(estimator: Any, features: Any) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """Its decisions, and its probabilities (rows, classes) if it has any."""
    is_plain = is_frame(features) and all(dtype.kind in "biuf" for dtype in features.dtypes)
    if is_plain and not hasattr(estimator, "feature_names_in_") and hasattr(estimator, "n_features_in_"):
        # It was fitted on an array, and would warn of the names.
        features = features.to_numpy()
    try:
        probabilities = estimator.predict_proba(features) if hasattr(estimator, "predict_proba") else None
        return np.asarray(estimator.predict(features)).reshape(np.shape(features)[0]), probabilities
    except Exception as error:
        raise InputError(f"The {type(estimator).__name__} fails on this data: {first_line(error)}") from error


def convert_estimator(
    estimator: Any,
    features: Any,
    predicted: tuple[NDArray[Any], NDArray[Any] | None] | None = None,
    *,
    threshold: float | None = None,
) -> bytes:
    """`predicted` saves a caller who has `predictions_of` these features a second run."""
    from assay._convert.referee import check_decisions, check_scores, check_threshold, run_onnx

    decisions, probabilities = predicted or predictions_of(estimator, features)
    name = type(estimator).__name__
    layout = _columns if is_frame(features) and _takes_columns(estimator, features) else _matrix
    failures = []
    for precision in _precisions(estimator):
        try:
            feed = layout(features, precision)
            prepared = _convertible_copy(estimator)
            content = _convert(prepared if precision is np.float32 else _rounding_last(prepared), feed)
            labels, scores = run_onnx(content, list(feed.values()))[:2]
            check_decisions(labels.ravel(), decisions)
            if probabilities is not None:
                check_scores(scores, probabilities)
            if probabilities is not None and threshold is not None:
                check_threshold(scores, probabilities, threshold)
            return content
        except ModuleNotFoundError:
            raise
        except Exception as error:
            failures.append(error)
    raise ConversionError(f"The {name} does not convert to ONNX: {first_line(failures[0])}") from failures[0]


def _precisions(estimator: Any) -> tuple[type[np.floating[Any]], ...]:
    """The likelier to agree first: a large forest takes seconds to convert."""
    _, *steps = (type(part).__module__ for part in _parts(estimator))
    trees_after_steps = any(module.startswith(("sklearn.tree", "sklearn.ensemble")) for module in steps)
    return (np.float64, np.float32) if trees_after_steps else (np.float32, np.float64)


def _rounding_last(estimator: Any) -> Any:
    """Preprocess in float64, then round, as scikit-learn does: scaling in float32 crosses trees' splits."""
    from skl2onnx.sklapi import CastTransformer
    from sklearn.pipeline import Pipeline

    *preprocessing, classifier = getattr(estimator, "steps", [("classifier", estimator)])
    return Pipeline([*preprocessing, ("assay_float32", CastTransformer().fit(np.zeros((1, 1)))), classifier])


def _parts(estimator: Any) -> Iterator[Any]:
    """The fitted estimator, and the steps within its pipelines and column transformers."""
    estimator = getattr(estimator, "best_estimator_", estimator)
    yield estimator
    for _, part, *_ in getattr(estimator, "steps", getattr(estimator, "transformers_", [])):
        yield from _parts(part)


def _takes_columns(estimator: Any, features: Any) -> bool:
    has_text = any(dtype.kind not in "biuf" for dtype in features.dtypes)
    return has_text or any(hasattr(part, "transformers_") for part in _parts(estimator))


def _convertible_copy(estimator: Any) -> Any:
    estimator = copy.deepcopy(next(_parts(estimator)))
    for part in _parts(estimator):
        # ONNX text has no NaN. Missing text is fed as the empty text, so that is what an imputer must fill.
        if any(isinstance(fill, str) for fill in getattr(part, "statistics_", [])):
            part.missing_values = ""
    return estimator


def _matrix(features: Any, precision: type[np.floating[Any]]) -> Feed:
    return {"input": as_array(features).astype(precision)}


def _columns(features: Any, precision: type[np.floating[Any]]) -> Feed:
    def column(values: Any) -> NDArray[Any]:
        if values.dtype.kind in "biuf":
            return np.asarray(values.to_numpy(precision, na_value=np.nan))
        return np.asarray(values.astype("string").to_numpy(object, na_value=""))

    return {str(name): column(values)[:, None] for name, values in features.items()}


def _convert(estimator: Any, feed: Feed) -> bytes:
    from skl2onnx import convert_sklearn
    from skl2onnx.common import data_types

    tensors = {
        "float32": data_types.FloatTensorType,
        "float64": data_types.DoubleTensorType,
        "object": data_types.StringTensorType,
    }
    inputs = [(name, tensors[array.dtype.name]([None, *array.shape[1:]])) for name, array in feed.items()]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Left unnamed, the graph gets a random name, and the same model would be uploaded every time.
        model = convert_sklearn(estimator, "model", inputs, options={"zipmap": False})
    # Their order comes from a set.
    model.opset_import.sort(key=lambda opset: (opset.domain, opset.version))
    return bytes(model.SerializeToString())
