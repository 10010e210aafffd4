"""Arrays, DataFrames and dicts of sources as files. The libraries that made them are imported only here."""

import os
import sys
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from assay._packing import existing, open_member, write_zip
from assay.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike, NDArray

Source: TypeAlias = (
    "str | os.PathLike[str] | pd.DataFrame | tuple[ArrayLike, ArrayLike] | Mapping[str, ArrayLike]"
)
Data: TypeAlias = "Source | Mapping[str, Source]"
"""A path; a DataFrame; `(x, y)`, or a dict of arrays with x and y; or a dict of those by source."""


def write_data(data: Any, scratch: Path) -> Path:
    if not isinstance(data, Mapping) or arrays_of(data):
        return _write_source(data, scratch / "data")
    if not data:
        raise InputError("The dict of sources is empty.")
    members: dict[str, Path] = {}
    for index, (key, source) in enumerate(data.items()):
        name = _source_name(key)
        file = _write_source(source, scratch / str(index))
        # A source is named by its file's stem, and a compressed table has two suffixes.
        members[name + "".join(file.suffixes[-2 if file.suffix == ".gz" else -1 :])] = file
    if len({str(key) for key in data}) < len(data):
        raise InputError("Two sources have the same name once written as text. Rename one.")
    return write_zip(members, scratch / "sources.zip")


def arrays_of(data: Any) -> "dict[str, NDArray[Any]] | None":
    """The named arrays, if that is what `data` is."""
    if isinstance(data, tuple | list) and len(data) == 2:
        return {"x": _array("x", data[0]), "y": _array("y", data[1])}
    # Sources may be called x and y, but a source is never one bare array.
    if isinstance(data, Mapping) and "x" in data and hasattr(data["x"], "shape") and not is_frame(data["x"]):
        return {str(name): _array(name, array) for name, array in data.items()}
    return None


def is_frame(data: Any) -> bool:
    return "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame)


def _write_source(source: Any, stem: Path) -> Path:
    if isinstance(source, str | os.PathLike):
        if existing(Path(source)).is_dir():
            raise InputError(f"A source is one table or .npz file, and {source} is a folder.")
        return Path(source)
    if arrays := arrays_of(source):
        return _write_arrays(arrays, stem.with_suffix(".npz"))
    if is_frame(source):
        return _write_frame(source, stem.with_suffix(".parquet"))
    raise InputError(
        f"Cannot use a {type(source).__name__} as data. Give a path, a pandas DataFrame, a pair of arrays "
        "(x, y), or a dict of those by source."
    )


def _source_name(key: object) -> str:
    name = str(key)
    if not name.strip() or name.startswith(".") or not name.isprintable() or {"/", "\\"} & set(name):
        raise InputError(f"A source's name becomes a file's, so it cannot be {name!r}. Rename it.")
    return name


def as_array(value: Any) -> "NDArray[Any]":
    import numpy as np

    if hasattr(value, "detach"):
        value = value.detach().cpu()
        # NumPy has no bfloat16; float32 holds each of its values.
        value = value.float() if value.dtype == sys.modules["torch"].bfloat16 else value
        return np.asarray(value.numpy())
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value)


def _array(name: str, value: Any) -> "NDArray[Any]":
    try:
        if hasattr(value, "mask") and "numpy.ma" in type(value).__module__ and value.mask.any():
            raise ValueError("some values are masked")
        array = as_array(value)
        if array.dtype == object:
            # An array of objects would be pickled, which the service refuses.
            array = array.astype(str if all(isinstance(item, str) for item in array.flat) else float)
        if array.dtype == float and not isinstance(getattr(value, "dtype", None), type(array.dtype)):
            _check_unrounded(name, value, array)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(
            f"{name} is not an array of numbers, or of text with none missing: {error}"
        ) from error
    return array


def _check_unrounded(name: str, value: Any, floats: "NDArray[Any]") -> None:
    """Lists, objects and columns of mixed types become float64, which skips whole numbers past 2⁵³."""
    import numpy as np

    large = np.abs(floats) >= 2**53
    if not large.any() or hasattr(value, "detach"):
        return
    for item in np.asarray(value.astype(object) if is_frame(value) else value, object)[large]:
        if isinstance(item, int | np.integer) and int(item) != float(item):
            raise InputError(
                f"{name} holds {item}, which no floating-point number holds exactly. Subtract an offset, or "
                "use a coarser unit."
            )


def _write_arrays(arrays: "Mapping[str, NDArray[Any]]", target: Path) -> Path:
    import numpy as np

    with zipfile.ZipFile(target, "w") as archive:
        for name in sorted(arrays):
            with open_member(archive, f"{name}.npy") as member:
                np.save(member, arrays[name], allow_pickle=False)
    return target


def flat_frame(frame: "pd.DataFrame") -> "pd.DataFrame":
    """With text for column names, and a named index as columns."""
    named = [name for name in frame.index.names if name is not None and name not in frame.columns]
    flat = (frame.reset_index(named) if named else frame).reset_index(drop=True)
    flat = flat.set_axis([str(name) for name in flat.columns], axis="columns")
    if flat.columns.has_duplicates:
        raise InputError(
            f"The DataFrame has two columns called {flat.columns[flat.columns.duplicated()][0]!r}."
        )
    return flat


def _write_frame(frame: "pd.DataFrame", target: Path) -> Path:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError as error:
        raise InputError("Sending a DataFrame needs pyarrow, which is in Assay's [convert] extra.") from error

    def column(values: "pd.Series[Any]") -> Any:
        # The service reads plain types. Bands from pd.cut, periods and mixed objects go as they print.
        if values.dtype.kind not in "biufM":
            values = values.astype("string")
        return pa.array(values, from_pandas=True)

    pq.write_table(pa.table({name: column(values) for name, values in flat_frame(frame).items()}), target)
    return target
