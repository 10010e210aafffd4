"""VNN-COMP 2021's properties: answers against the agreed ones, and seconds, by group."""

import argparse
import csv
import gzip
import importlib.util
import tempfile
from collections import defaultdict
from functools import cache
from pathlib import Path

from assay.schemas.limits import Limits
from assay.schemas.verify import VerifyOptions
from assay_engine.job import Context, InputFile
from assay_engine.models.raw_output import load_raw_model
from assay_engine.properties.job import run_verify
from benchmarks import abcrown_peer
from benchmarks.harness import REFERENCE_DATA, print_table, timed

BUDGET = 30


def instances():
    """Each has a `model`, a `property` and the `answer`, which is `open` where no tool found one."""
    with (REFERENCE_DATA / "properties" / "instances.csv").open() as file:
        return list(csv.DictReader(file))


def group_of(instance):
    path = Path(instance["property"])
    return f"acasxu {path.stem}" if path.parent.name == "acasxu" else path.parent.name


def verify(instance, budget=BUDGET):
    """The job's answer, from the two files."""
    files = (InputFile(REFERENCE_DATA / instance[role], instance[role]) for role in ("model", "property"))
    with tempfile.TemporaryDirectory() as folder:
        return run_verify(*files, VerifyOptions(budget=budget), Context(Path(folder))).result.answer


def summary(group, tool, runs):
    """`runs` are (agreed answer, answer given, seconds)."""
    return {
        "Properties": group,
        "Tool": tool,
        "Count": len(runs),
        **{
            word.capitalize(): sum(given == word for _, given, _ in runs)
            for word in ("holds", "violated", "unknown")
        },
        "Wrong": sum({agreed, given} == {"holds", "violated"} for agreed, given, _ in runs),
        "Seconds": sum(seconds for *_, seconds in runs),
        "Slowest": max(seconds for *_, seconds in runs),
    }


def peer(instance, budget=BUDGET):
    """α,β-CROWN, given our copy of the network, with its input splitting for ACAS Xu."""
    network, path = _network(instance["model"]), REFERENCE_DATA / instance["property"]
    settings = abcrown_peer.ON_INPUTS if path.parent.name == "acasxu" else None
    with tempfile.TemporaryDirectory() as folder:
        # It writes a cache beside the file.
        copy = Path(folder) / "property.vnnlib"
        copy.write_bytes(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
        return abcrown_peer.solve(
            network, budget, "cpu", settings, vnnlib_path=str(copy), input_shape=[-1, *network.input_shape]
        )


@cache
def _network(name):
    return load_raw_model(InputFile(REFERENCE_DATA / name, name), Limits(), 1, None).network


TOOLS = {"Assay": verify} | ({"α,β-CROWN": peer} if importlib.util.find_spec("abcrown") else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", nargs="?", default="", help="only the groups whose names start so")
    parser.add_argument("--budget", type=float, default=BUDGET)
    parser.add_argument("--every", type=int, default=1, help="take one property in so many")
    given = parser.parse_args()
    runs = defaultdict(list)
    for instance in instances()[:: given.every]:
        if (group := group_of(instance)).startswith(given.prefix):
            for name, tool in TOOLS.items():
                answer, seconds = timed(lambda tool=tool, instance=instance: tool(instance, given.budget))
                runs[group, name].append((instance["answer"], answer, seconds))
    print_table([summary(*key, found) for key, found in sorted(runs.items())])


if __name__ == "__main__":
    main()
