"""Options that settle how a model's outputs are read, where the file alone leaves that open."""

from typing import Literal

from assay.schemas.base import Options

SingleOutput = Literal["logit", "probability"]


class ModelOptions(Options):
    single_output: SingleOutput | None = None
    """What a model's single score is, where the file does not show which."""
    use_output: str | None = None
    """The name of the model's output that is acted on, where it has several that may differ."""
