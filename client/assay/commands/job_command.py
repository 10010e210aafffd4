"""The command for a kind of job, built from its request's schema."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import typer
from pydantic.fields import FieldInfo

from assay._order import ID_FIELDS, Order, local_paths
from assay.commands.outputs import Outputs, Url, deliver, recording_errors, sign, with_outputs
from assay.commands.schema_options import flag, given_options, option_for, parameter
from assay.schemas.base import JobOptions
from assay.schemas.reading import ReadingOptions

ROLES = {"table": "data", "bundle": "data"}
"""What some commands call their data."""
CLIENT_FIELDS = {"kind", "predicted_locally", *ID_FIELDS.values()}
"""Fields that the client fills in."""


@dataclass(frozen=True)
class JobCommand:
    schema: type[JobOptions]
    about: str
    inputs: Mapping[str, str]
    """Help by input: model, data (or table, or bundle), test, baseline. A required one is an argument."""

    @property
    def fields(self) -> dict[str, FieldInfo]:
        """The fields that are options, the kind's own first."""
        fields = self.schema.model_fields
        names = [name for name in fields if name not in CLIENT_FIELDS and not _is_tag(fields[name])]
        return {name: fields[name] for name in sorted(names, key=ReadingOptions.model_fields.__contains__)}

    @property
    def function(self) -> Callable[..., None]:
        def command(outputs: Outputs, url: str | None, **values: Any) -> None:
            raise typer.Exit(self._run(values, url, outputs))

        command.__doc__ = self.about
        inputs = [self._input(name, help_text) for name, help_text in self.inputs.items()]
        options = [option_for(name, field) for name, field in self.fields.items()]
        url = inspect.Parameter("url", inspect.Parameter.KEYWORD_ONLY, annotation=Url, default=None)
        return with_outputs(sign(command, [*inputs, *options, url]))

    def _input(self, name: str, help_text: str) -> inspect.Parameter:
        if self.schema.model_fields[ID_FIELDS[ROLES.get(name, name)]].is_required():
            argument = typer.Argument(metavar=name.upper(), help=help_text)
            return parameter(name, str, argument, inspect.Parameter.empty)
        metavar = "JOB" if name == "baseline" else "FILE"
        return parameter(name, str | None, typer.Option(flag(name), metavar=metavar, help=help_text))

    def _run(self, values: Mapping[str, Any], url: str | None, outputs: Outputs) -> int:
        # Not needed for --help, which it would slow by a quarter.
        from assay._api import Api

        title = self.schema.model_fields["kind"].default
        inputs = {ROLES.get(name, name): values[name] for name in self.inputs}
        outputs.prepare(local_paths(inputs))
        with recording_errors(title, outputs):
            order = Order(self.schema, inputs, given_options(self.fields, values))
            with Api(url) as api:
                ending = api.run({title: order}, html=bool(outputs.html))[title]
                return deliver(api, ending, outputs, local_paths(inputs))


def _is_tag(field: FieldInfo) -> bool:
    """Whether it has one possible value, as the `method` of a training request has."""
    return getattr(field.annotation, "__args__", None) == (field.default,)
