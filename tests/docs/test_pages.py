"""Run the `sh` and `python` blocks of each page in order, in a folder with the files of `tests.workspace`.

A comment on the line above a block changes that:

    <!-- not run: why -->      only check its syntax, and the options of its `assay` commands
    <!-- exit: 1 -->           expect this code; without it, a command that sets a gate may also give 1 or 4
    <!-- file: assay.toml -->  save the block under this name
"""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

from assay import cli
from tests.workspace import ROOT, shell

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHELLS = ("sh", "bash", "shell")
DIRECTIVE = re.compile(r"<!-- (not run|exit|file): (.+?) -->")
# Variables carry over from one block of a page to the next, as they would in the reader's terminal.
KEEP_VARIABLES = "touch .variables; . ./.variables; set -a; trap 'export -p > .variables' EXIT\n"
ANY_VERDICT = """assay() {
  command assay "$@" && return
  local code=$? gates=' (check|--min-|--max-gap|--max-regression|--baseline|--fail-on-)'
  [[ $code = [14] && " $* " =~ $gates ]] || return $code
}
"""


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    directives: dict
    place: str


def blocks_of(page):
    lines = page.read_text().splitlines()
    for token in MarkdownIt().parse("\n".join(lines)):
        if token.type == "fence":
            start = token.map[0]
            above = next((line for line in reversed(lines[:start]) if line.strip()), "")
            yield Block(token.info, token.content, dict(DIRECTIVE.findall(above)), f"{page.name}:{start + 1}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_page_runs(page, workspace):
    namespace = {"__name__": "__main__"}
    for block in blocks_of(page):
        if "file" in block.directives:
            Path(block.directives["file"]).write_text(block.code)
        elif block.language == "python":
            program = compile(block.code, block.place, "exec")
            if "not run" not in block.directives:
                exec(program, namespace)
        elif block.language in SHELLS and "not run" in block.directives:
            for arguments in assay_commands(block.code):
                assert parses(arguments), f"{block.place}: assay {shlex.join(arguments)}"
        elif block.language in SHELLS:
            expected = block.directives.get("exit")
            ran = shell(KEEP_VARIABLES + ("" if expected else ANY_VERDICT) + block.code)
            assert ran.returncode == int(expected or 0), f"{block.place}\n{ran.stdout}\n{ran.stderr}"


def assay_commands(script):
    for found in re.finditer(
        r"(?:^|\$\()(?:\w+=\S* )*assay ([^\n|>&;)]*)", script.replace("\\\n", " "), re.M
    ):
        yield shlex.split(found[1], comments=True)


def parses(arguments):
    def disarm(command):
        command.callback = lambda **values: None
        for subcommand in getattr(command, "commands", {}).values():
            disarm(subcommand)

    command = typer.main.get_command(cli.build(arguments))
    disarm(command)
    with pytest.raises(SystemExit) as ended:
        command.main(arguments, prog_name="assay")
    return ended.value.code == 0


def test_a_command_that_is_not_run_is_still_checked():
    script = "cd .\nA=1 assay robustness m d \\\n  --eps 1 | jq .  # fine\nassay robustness m d --e 1"
    assert [parses(arguments) for arguments in assay_commands(script)] == [True, False]
