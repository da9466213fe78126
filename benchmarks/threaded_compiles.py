"""Compiles an export again and again on all cores, and counts the compiles that hang."""

import argparse
import os
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.suite import launch
from executors.toolchain import ONE_THREAD, compiler_path

_HANG_FACTOR = 10


def _seconds(command: list[str], timeout: float | None = None) -> float | None:
    start = time.monotonic()
    try:
        subprocess.run(command, check=True, timeout=timeout)
    except subprocess.TimeoutExpired:
        return None
    return time.monotonic() - start


def main() -> int:
    """Runs the command."""
    parser = argparse.ArgumentParser("python -m benchmarks.threaded_compiles", description=__doc__)
    parser.add_argument("program", type=Path, help="such as tuned/program.mlirbc")
    parser.add_argument("export", type=Path, help="such as tuned/host")
    parser.add_argument("--count", type=int, default=200)
    options = parser.parse_args()
    spec = f"--iree-codegen-tuning-spec-path={options.export / 'spec.mlir'}"
    flags = [f"@{options.export / 'flags.txt'}", spec, "-o", os.devnull]
    command = [compiler_path(), str(options.program), *flags]
    serial = _seconds([*command, ONE_THREAD]) or 0.0
    times = [_seconds(command, _HANG_FACTOR * serial) for _ in range(options.count)]
    median = statistics.median(each for each in times if each)
    print(f"{times.count(None)} of {len(times)} compiles hung.")
    print(f"The median takes {median:.2f} s, and a compile on one thread {serial:.2f} s.")
    return int(None in times)


if __name__ == "__main__":
    launch(main)
