"""The typer application, built for one command line."""

import functools
from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import Annotated, Any

import typer

from assay.cli import ABOUT, COMMANDS, EXIT_CODES, GROUPS, JOBS, explain
from assay.errors import InputError


def parse_and_run(application: typer.Typer, arguments: Sequence[str]) -> None:
    command = typer.main.get_command(application)
    _guard_callbacks(command)
    command.main(list(arguments), prog_name="assay")


def load(name: str) -> Any:
    if name in JOBS:
        from assay.commands.job_command import JobCommand

        return JobCommand(JOBS[name]).function
    return resolve_name(f"assay.commands.{COMMANDS[name][0]}")


def build_application(arguments: Sequence[str]) -> typer.Typer:
    """The application, in which every command but the one in `arguments` is only its line of help."""
    # Plain help: rich's costs more than the rest of the start, and would read brackets as markup.
    root = typer.Typer(
        help=ABOUT, epilog=EXIT_CODES, add_completion=False, no_args_is_help=True, rich_markup_mode=None
    )
    groups = {"": root} | {
        name: typer.Typer(help=line, no_args_is_help=True) for name, line in GROUPS.items()
    }
    for name, (_, line) in COMMANDS.items():
        group, _, word = name.rpartition(" ")
        if name.split() != list(arguments[: len(name.split())]):
            groups[group].command(word, short_help=line)(_not_loaded)
        elif isinstance(command := load(name), typer.Typer):
            groups[group].add_typer(command, name=word, help=line, no_args_is_help=True)
        else:
            groups[group].command(word)(command)
    for name in GROUPS:
        root.add_typer(groups[name], name=name)
    if "--version" in arguments or "--help" in arguments:
        root.callback()(_root_options)
    return root


def _not_loaded() -> None:
    raise InputError("Put the command first, as in `assay robustness ...`.")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"assay {version('assay')}")
        raise typer.Exit


def _root_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def _guard_callbacks(command: Any) -> None:
    """Catch errors before typer does: it would end several of them with 1, which means a failed gate."""
    for subcommand in getattr(command, "commands", {}).values():
        _guard_callbacks(subcommand)
    if command.callback:
        command.callback = functools.partial(_guarded, command.callback)


def _guarded(callback: Callable[..., object], /, **values: object) -> None:
    try:
        callback(**values)
    except (typer.Exit, typer.BadParameter):
        raise
    except (Exception, KeyboardInterrupt) as error:
        raise typer.Exit(explain(KeyboardInterrupt() if isinstance(error, typer.Abort) else error)) from error
