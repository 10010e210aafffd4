"""The embedded service's data folder, and the key that it keeps there."""

import os
from pathlib import Path

from platformdirs import user_data_path


def data_folder() -> Path:
    return (
        Path(os.environ.get("ASSAY_HOME") or user_data_path("assay", appauthor=False)).expanduser().absolute()
    )


def key_file(home: Path) -> Path:
    return home / "api_key"


def local_key(home: Path | None = None) -> str | None:
    try:
        return key_file(home or data_folder()).read_text().strip() or None
    except FileNotFoundError:
        return None
