from lines_schema import LinesResult

from assay.schemas.base import Check
from assay_engine.job import Outcome


def run_lines(data, options, context):
    lines = len(data.path.read_bytes().splitlines())
    check = Check(name="length", verdict="pass" if lines >= options.at_least else "fail", detail="Counted.")
    return Outcome(LinesResult(lines=lines), f"It has {lines} lines.", [check])
