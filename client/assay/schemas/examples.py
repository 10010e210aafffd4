"""Options that settle how labelled examples are read, where the data alone leaves that open."""

from assay.schemas.reading import ReadingOptions


class ExampleOptions(ReadingOptions):
    pixels: bool | None = None
    """Whether whole numbers from 0 to 255 are pixels, to be scaled to [0, 1]."""
