"""The service under load, embedded and deployed. The API, the job and the load share the machine's cores."""

import asyncio
import re
import shutil
import statistics
import subprocess
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from sqlalchemy import insert, text

from assay_store import keys, tables
from assay_store.settings import Settings
from assay_store.store import open_store
from benchmarks.harness import print_table, timed
from tests.service import processes
from tests.service.calls import Project, caller_of


def start(stack, deployed):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    env = {"ASSAY_HOME": str(folder / "home"), "ASSAY_LIMITS__REQUESTS_PER_SECOND": "100000"}
    if deployed:
        env["ASSAY_DATABASE_URL"] = stack.enter_context(processes.postgresql()).new_database()
        env["ASSAY_BROKER_URL"] = stack.enter_context(processes.redis(folder)).url
        stack.enter_context(processes.worker(folder / "worker.log", env))
    api = stack.enter_context(processes.api(folder, env))
    store = stack.enter_context(
        open_store(Settings(home=folder / "home", database_url=env.get("ASSAY_DATABASE_URL")))
    )
    return api, store, Project(api.url, keys.create_key(store, "load"))


def overhead(project):
    """From submitting a job to holding its report, less the engine's own time."""
    request = project.fairness()
    runs = [timed(lambda: project.report(project.submit(request))) for _ in range(11)][1:]
    return {"warm overhead, s": statistics.median(seconds - report["seconds"] for report, seconds in runs)}


def polls(project, url, job):
    command = ["wrk", "-t1", "-c16", "-d5s", "--latency", "-H", f"Authorization: Bearer {project.key}"]
    output = subprocess.run(
        [*command, f"{url}/v1/jobs/{job}"], capture_output=True, text=True, check=True
    ).stdout
    assert "Non-2xx" not in output, output
    p99, unit = re.search(r"99%\s+([\d.]+)(\w+)", output).groups()
    return {
        "polls a second": float(re.search(r"Requests/sec:\s+([\d.]+)", output)[1]),
        "poll p99, ms": float(p99) * {"us": 0.001, "ms": 1, "s": 1000}[unit],
    }


async def long_polls(project, url, job):
    call = f"GET /v1/jobs/{job}?wait=60 HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {project.key}\r\n\r\n"
    held = [await asyncio.open_connection("127.0.0.1", urlsplit(url).port) for _ in range(200)]
    for _, writer in held:
        writer.write(call.encode())
    answers = [asyncio.create_task(reader.readuntil(b"}")) for reader, _ in held]
    await asyncio.sleep(1)
    slowest = max(timed(lambda: project.job(job))[1] for _ in range(100))
    await asyncio.sleep(0)
    assert not any(answer.done() for answer in answers)
    project.post(f"/v1/jobs/{job}/cancel")
    assert all(b'"cancelled"' in answer for answer in await asyncio.gather(*answers))
    return {"slowest of 100 calls beside 200 long polls, ms": 1000 * slowest}


def upload(project, api):
    process, done = psutil.Process(api.popen.pid), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.01):
            sizes.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    _, seconds = timed(lambda: project.upload(bytes(2**20) for _ in range(1024)))
    done.set()
    return {"1 GiB upload, s": seconds, "1 GiB upload, added MB": (max(sizes) - sizes[0]) / 1e6}


def listing(project, store):
    row = {"project_id": caller_of(store, project.key).project_id, "request": project.fairness()}
    row |= {"kind": "fairness", "queue": "tables", "state": "succeeded", "seed": 0}
    ids = [tables.new_id("job") for _ in range(100_000)]
    with store.database.begin() as connection:
        connection.execute(insert(tables.jobs), [row | {"id": job_id} for job_id in ids])
        if connection.dialect.name == "postgresql":
            connection.execute(text("ANALYZE"))  # As autovacuum would have done by now.
    queries = [
        {},
        {"cursor": ids[500]},
        {"state": "cancelled"},
        {"kind": "train"},
        {"state": "failed", "kind": "fairness"},
    ]
    seconds = [timed(lambda q=q: project.get("/v1/jobs", params=q).raise_for_status(), 5)[1] for q in queries]
    return {"slowest listing of 100,000 jobs, ms": 1000 * max(seconds)}


def measure(deployed):
    with ExitStack() as stack:
        api, store, project = start(stack, deployed)
        job = project.submit(project.training(seconds=600))
        project.running(job)
        rounds = [polls(project, api.url, job) for _ in range(3)]
        figures = {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}
        figures |= asyncio.run(long_polls(project, api.url, job))
        project.report(project.submit(project.robustness()))
        return figures | overhead(project) | upload(project, api) | listing(project, store)


if __name__ == "__main__":
    if all(map(shutil.which, ("wrk", "redis-server"))):
        embedded, deployed = measure(deployed=False), measure(deployed=True)
        print_table([{"": name, "embedded": embedded[name], "deployed": deployed[name]} for name in embedded])
    else:
        print("Skipped: this needs wrk, redis-server and PostgreSQL.")
