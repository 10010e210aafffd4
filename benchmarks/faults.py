"""500 jobs through PostgreSQL, Redis and two workers, while each part is killed or frozen in turn."""

import tempfile
from pathlib import Path

from benchmarks.harness import print_table, timed
from tests.service import chaos, processes

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, processes.postgresql() as database:
        (states, faults, retried), seconds = timed(
            lambda: chaos.run(Path(folder), database, jobs=500, seed=2)
        )
    print_table(
        [
            {
                "succeeded": states["succeeded"],
                "failed": states["failed"],
                "rerun": retried,
                "s": seconds,
                **faults,
            }
        ]
    )
