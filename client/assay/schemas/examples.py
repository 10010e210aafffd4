"""Options that settle how labelled examples are read, where the data alone leaves that open."""

from collections import Counter
from typing import Annotated

from pydantic import Field, field_validator

from assay.schemas.reading import ReadingOptions

Name = Annotated[str, Field(min_length=1, max_length=1000, coerce_numbers_to_str=True)]


class ExampleOptions(ReadingOptions):
    pixels: bool | None = None
    """Whether whole numbers from 0 to 255 are pixels, to be scaled to [0, 1]. Left out, uint8 and image files
    are, and other data that looks like images needs an answer."""
    classes: list[Name] = Field([], max_length=100_000)
    """The class of each of the model's outputs, in order, as the labels or folders name it."""
    features: list[Name] = Field([], max_length=20_000)
    """The columns of a table that the model takes, in its order. Left out, all but the label."""
    exif_rotation: bool = True
    """Whether image files are turned upright as their EXIF orientation says. They are by default."""

    @field_validator("classes", "features")
    @classmethod
    def _each_once(cls, names: list[str]) -> list[str]:
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"give each name once, but {twice[0]!r} is repeated")
        return names
