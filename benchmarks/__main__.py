"""Run the benchmarks, each in a process of its own, and print their tables as Markdown."""

import argparse
import ast
import subprocess
import sys
from pathlib import Path


def runnable():
    """Each benchmark's first line of description, by name. Modules with no main block are their helpers."""
    sources = {path.stem: path.read_text() for path in sorted(Path(__file__).parent.glob("[!_]*.py"))}
    return {
        name: (ast.get_docstring(ast.parse(source)) or name).splitlines()[0]
        for name, source in sources.items()
        if 'if __name__ == "__main__":' in source
    }


def main():
    benchmarks = runnable()
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=__doc__,
        epilog="\n".join(f"{name:24}{line}" for name, line in benchmarks.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("prefixes", nargs="*", help="run only those whose names start so; left out, all")
    prefixes = tuple(parser.parse_args().prefixes or [""])
    if unknown := [prefix for prefix in prefixes if not any(name.startswith(prefix) for name in benchmarks)]:
        parser.error(f"no benchmark's name starts with {unknown[0]!r}")
    failed = []
    for name in (name for name in benchmarks if name.startswith(prefixes)):
        print(f"## {name}\n\n{benchmarks[name]}\n", flush=True)
        if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
