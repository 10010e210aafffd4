"""Previews of data sets, made in a process of their own.

The parsers are native code and the file is a stranger's. Whatever it does to them, the API lives on.
"""

import json
import subprocess
import sys

from assay.schemas.limits import Limits
from assay.schemas.reading import Dialect, Preview
from assay_engine.errors import InputError
from assay_engine.job import InputFile
from assay_store.environment import without_credentials

_SECONDS = 30
# No thread pools or memory arenas to count against the child's limit.
_SETTINGS = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}


def preview(file: InputFile, limits: Limits, dialect: Dialect | None = None) -> Preview:
    question = {
        "path": str(file.path),
        "name": file.name,
        "limits": limits.model_dump(),
        "dialect": dialect.model_dump(include=set(Dialect.model_fields)) if dialect else {},
    }
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", "assay_engine.data.preview"],
            input=json.dumps(question).encode(),
            capture_output=True,
            env=without_credentials() | _SETTINGS,
            timeout=_SECONDS,
            check=True,
        )
    except subprocess.SubprocessError as error:
        raise InputError(
            f"{file.name} could not be previewed within the time and memory allowed for that. "
            "A job may still read it."
        ) from error
    answer = json.loads(child.stdout)
    if "refusal" in answer:
        raise InputError(answer["refusal"])
    return Preview.model_validate(answer["preview"])
