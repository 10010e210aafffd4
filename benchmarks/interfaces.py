"""Every kind of job as users call it: time, peak memory, and the share spent outside the engine.

    python -m benchmarks.interfaces [robustness sources fairness aol adversarial fair start]

engine   the job's function in a new process, after its imports; it includes reading the files
client   `assay.Client` against a running `assay serve`, from the upload to the parsed report
command  the whole `assay` command with an embedded service, from the start of the process to its end
peer     a script on the same files (`interfaces_peers`), after its imports and as a whole process

Memory is the peak of the summed resident sizes of the processes involved; for the client, the service's.
"""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from benchmarks.harness import print_table, timed
from benchmarks.interfaces_peers import PEERS

ASSAY = [sys.executable, "-m", "assay"]
TRAINING = ("aol", "adversarial", "fair")


@contextmanager
def peak_megabytes(pid):
    """A list whose one item is the peak so far, of a process and its descendants."""
    peak, done, root = [0], threading.Event(), psutil.Process(pid)

    def watch():
        family = []
        for tick in range(sys.maxsize):
            with suppress(psutil.Error):
                # Finding the descendants reads every process on the machine, so it is done less often.
                family = family if tick % 10 else [root, *root.children(recursive=True)]
                peak[0] = max(peak[0], sum(process.memory_info().rss for process in family) >> 20)
            if done.wait(0.02):
                return

    threading.Thread(target=watch, daemon=True).start()
    yield peak
    done.set()


def run(command, **variables):
    """The command's output, seconds and peak megabytes."""
    start = time.perf_counter()
    process = subprocess.Popen(
        command, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    with peak_megabytes(process.pid) as peak:
        output, errors = process.communicate()
    if process.returncode:
        sys.exit(errors)
    return output, time.perf_counter() - start, peak[0]


def engine_process(handler, request, paths):
    from assay.kinds import kind_named
    from assay_engine.job import Context, InputFile
    from assay_worker.tasks import load_job

    inputs = {role: InputFile(Path(path), Path(path).name) for role, path in paths.items()}
    job = load_job(kind_named(handler).tags | request, {"data": inputs.pop("dataset"), **inputs})
    with TemporaryDirectory() as output:
        before = time.process_time()
        seconds = timed(lambda: job(context=Context(Path(output))))[1]
        print(seconds, time.process_time() - before)


def call_in_process(module, function, *arguments):
    return run([sys.executable, "-c", f"from benchmarks.{module} import *; {function}{arguments!r}"])


def through_engine(case):
    paths = {"dataset": str(case.data)} | ({"model": str(case.model)} if case.model else {})
    request = case.options | {f"{role}_id": f"{role}_0" for role in paths}
    output, _, megabytes = call_in_process("interfaces", "engine_process", case.handler, request, paths)
    seconds, cpu_seconds = map(float, output.split())
    return {"engine s": seconds, "cores": f"{cpu_seconds / seconds:.1f}", "engine MB": megabytes}


def beside_peer(case, ours):
    """A row, or None where the peer is not installed."""
    peer = PEERS[case.handler]
    if not all(find_spec(module.partition(".")[0]) for module in peer.modules):
        return None
    folder = str(case.data.parent)
    output, whole, megabytes = call_in_process("interfaces_peers", "peer_process", case.handler, folder)
    seconds = float(output.split()[-1])
    return {
        "job": ours["job"],
        "rows": ours["rows"],
        "peer": peer.name,
        "after imports, s": seconds,
        "× our engine": seconds / ours["engine s"],
        "whole script, s": whole,
        "× our client": whole / ours["client s"],
        "× our command": whole / ours["command s"],
        "MB": megabytes,
    }


def through_client(case, client, service):
    job = getattr(client, f"train_{case.handler}" if case.handler in TRAINING else case.handler)
    files = [case.model, case.data] if case.model else [case.data]
    with peak_megabytes(service.pid) as peak:
        report, seconds = timed(lambda: job(*files, seed=0, **case.options))
    return {
        "client s": seconds,
        "client MB": peak[0],
        "client outside": f"{1 - report.seconds / seconds:.0%}",
    }


def through_command(case, home):
    words = ["train", case.handler] if case.handler in TRAINING else [case.handler]
    words += [str(file) for file in (case.model, case.data) if file]
    for name, values in case.options.items():
        words += [
            f"--{name.replace('_', '-')}={it}" for it in (values if isinstance(values, list) else [values])
        ]
    output, seconds, megabytes = run([*ASSAY, *words, "--seed=0", "--json"], ASSAY_HOME=home)
    outside = 1 - json.loads(output)["seconds"] / seconds
    return {"command s": seconds, "command MB": megabytes, "command outside": f"{outside:.0%}"}


@contextmanager
def running_service(home):
    """A client of a service whose spare job processes have finished their imports."""
    from assay import Client
    from assay.home import local_key

    command = [*ASSAY, "serve", "--port", "0"]
    variables = os.environ | {"ASSAY_HOME": home}
    with subprocess.Popen(
        command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    ) as service:
        try:
            with Client(
                service.stdout.readline().split()[-1], local_key(Path(home)), progress=False
            ) as client:
                yield client, service
        finally:
            service.terminate()


def settle(service):
    """Wait until the service is idle: after a job it starts a spare process, which would take a core."""
    root = psutil.Process(service.pid)

    def cpu_seconds():
        return sum(sum(process.cpu_times()[:2]) for process in [root, *root.children(recursive=True)])

    before = -1.0
    while (now := cpu_seconds()) - before > 0.03:
        before = now
        time.sleep(0.15)


def start_up(folder):
    home = {"ASSAY_HOME": str(folder / "start")}
    lines = ["--help", "robustness --help", "jobs list"]
    return [
        {
            "command": f"assay {line}",
            "seconds": timed(lambda line=line: run([*ASSAY, *line.split()], **home), 5)[1],
        }
        for line in lines
    ] + [{"command": "assay demo", "seconds": run([*ASSAY, "demo"])[1]}]


def main(asked):
    from benchmarks.interfaces_cases import SMALL_ROWS, make_case

    for name in [name for name in os.environ if name.startswith("ASSAY_")]:
        del os.environ[name]
    with TemporaryDirectory() as scratch:
        if not asked or "start" in asked:
            print_table(start_up(Path(scratch)))
        handlers = [handler for handler in SMALL_ROWS if not asked or handler in asked]
        cases = [make_case(it, SMALL_ROWS[it] * times, Path(scratch)) for it in handlers for times in (1, 10)]
        if not cases:
            return
        # The first start of a data folder makes its database, which later ones do not.
        run([*ASSAY, "jobs", "list"], ASSAY_HOME=f"{scratch}/embedded")
        rows, peers = [], []
        with running_service(f"{scratch}/served") as (client, service):
            for case in cases:
                settle(service)
                row = {"job": case.handler, "rows": f"{case.rows:,}"} | through_engine(case)
                row |= through_client(case, client, service)
                settle(service)
                rows.append(row | through_command(case, f"{scratch}/embedded"))
                peers.append(beside_peer(case, rows[-1]))
                print(rows[-1], peers[-1], file=sys.stderr)
        print_table(rows)
        if worst_first := sorted(filter(None, peers), key=lambda row: row["× our engine"]):
            print_table(worst_first)


if __name__ == "__main__":
    main(sys.argv[1:])
