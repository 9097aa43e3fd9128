"""Run the named benchmarks, or all, on one thread, and print one Markdown table."""

import argparse
import os
from importlib import import_module
from pathlib import Path


def main() -> None:
    files = sorted(Path(__file__).parent.glob("*.py"))
    available = [file.stem for file in files if "\ndef run_benchmark(" in file.read_text("utf-8")]
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(available)}")
    names = parser.parse_args().names or available
    if unknown := sorted(set(names) - set(available)):
        parser.error(f"there is no benchmark {unknown[0]!r}; choose from {', '.join(available)}")

    # The numerical libraries read these when they are first imported.
    for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    from benchmarks.harness import format_table

    for line in format_table(row for name in names for row in import_module(f"benchmarks.{name}").run_benchmark()):
        print(line, flush=True)


main()
