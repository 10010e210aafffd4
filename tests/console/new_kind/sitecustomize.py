"""Python runs this in every process that has this folder on its path. It adds the table's one entry."""

from assay.kinds import KINDS, Kind

KINDS.append(
    Kind(
        name="lines",
        title="Line count",
        summary="Count a file's lines.",
        details="With --at-least, the exit code is a gate.",
        queue="tables",
        inputs={"data": "Any text file."},
        request="lines_schema:LinesRequest",
        result="lines_schema:LinesResult",
        engine="lines_engine:run_lines",
        describe="lines_report:describe_lines",
        figures="lines_report:lines_figures",
        gates=("at_least",),
    )
)
