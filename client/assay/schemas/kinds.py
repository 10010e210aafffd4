"""The request and the report of any kind of job, from the table in `assay.kinds`."""

import operator
from collections.abc import Iterable
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, create_model

from assay.kinds import KINDS, Part
from assay.schemas.base import JobOptions
from assay.schemas.report import Report

_TAGS = dict.fromkeys(kind.tags["kind"] for kind in KINDS)


def _one_of(choices: Iterable[Any], tag: str) -> Any:
    first, *others = dict.fromkeys(choices)
    return Annotated[reduce(operator.or_, others, first), Field(discriminator=tag)] if others else first


def _schema(tag: str, part: Part) -> Any:
    return _one_of((kind.load(part) for kind in KINDS if kind.tags["kind"] == tag), "method")


def _report_class(tag: str) -> type[Report[Any]]:
    name, base = f"{tag.capitalize()}Report", Report.__class_getitem__(_schema(tag, "result"))
    fields: dict[str, Any] = {"__base__": base, "kind": Literal[tag]}
    # pickle finds a class by its name in its module.
    report: type[Report[Any]] = globals().setdefault(name, create_model(name, __module__=__name__, **fields))
    return report


REPORTS = {tag: _report_class(tag) for tag in _TAGS}
"""By a report's `kind`."""

if TYPE_CHECKING:
    JobRequest = JobOptions
    AnyReport = Report[Any]
else:
    JobRequest = _one_of((_schema(tag, "request") for tag in _TAGS), "kind")
    AnyReport = _one_of(REPORTS.values(), "kind")
