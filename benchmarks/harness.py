"""What every benchmark shares: where the data is, a clock and a table."""

import os
import statistics
import time
from pathlib import Path

REFERENCE_DATA = Path(os.environ.get("ASSAY_REFERENCE_DATA", Path(__file__).parents[2] / "shared" / "data"))


def timed(call, repeats=1):
    """The call's last result and its median wall-clock seconds."""
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        seconds.append(time.perf_counter() - start)
    return result, statistics.median(seconds)


def steadily(call):
    """The result and the seconds: of one run, or if that is short, the median of three more."""
    result, seconds = timed(call)
    return timed(call, 3) if seconds < 2 else (result, seconds)


def _shown(cell):
    if not isinstance(cell, float):
        return cell
    return f"{cell:,.0f}" if abs(cell) >= 100 else f"{cell:.3g}"


def print_table(rows):
    """Print dicts with the same keys as a Markdown table."""
    lines = [list(rows[0]), ["---"] * len(rows[0])]
    lines += [[_shown(cell) for cell in row.values()] for row in rows]
    print("\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines), end="\n\n", flush=True)
