"""Options that settle how a table is read, where the file alone leaves that open."""

from assay.schemas.base import JobOptions


class ReadingOptions(JobOptions):
    """Every job's options derive from these."""
