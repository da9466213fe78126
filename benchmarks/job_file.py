"""Runs three programs on three targets over a cluster that loses a worker and gains a late one."""

import argparse
import json
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.catalog import examples
from benchmarks.figures import Columns, shown, table
from benchmarks.namespaces import namespaced_cluster
from benchmarks.suite import launch, progress
from tuner.options.settings import parse_duration

_PROGRAMS = ("layernorm_768", "matmul_f32_127x251x509", "unpack_slice_add")
_TARGETS = ("host", "rv64v", "aarch64-dotprod")

_COLUMNS: Columns[dict[str, Any]] = {
    "Over the default": lambda result: shown(result.get("speedup"), "{:.2f}x"),
    "Trials": lambda result: str(sum(result.get("trials", {}).values())),
    "Error": lambda result: result.get("error", ""),
}


def _job_file(seconds: float) -> str:
    jobs = (f"[[jobs]]\nprogram = {json.dumps(str(k.path))}" for k in examples(_PROGRAMS).values())
    defaults = f"[defaults]\nthreads = 1\nbudget = {seconds}\ntargets = {json.dumps(_TARGETS)}"
    return "\n".join(["version = 1", defaults, *jobs])


def _command(db: Path | str, out: Path, is_submitted: bool) -> list[str]:
    tools = Path(sys.executable).parent
    run = [sys.executable, "-m", "tuner", "run", "job.toml", "--ray=auto", "--json"]
    line = f"{shlex.join([*run, f'--db={db}', f'--out={out}'])} > {shlex.quote(f'{out}.json')}"
    submit = [str(tools / "ray"), "job", "submit", "--address=http://127.0.0.1:8265"]
    return [*[*submit, "--working-dir=.", "--"] * is_submitted, "sh", "-c", line]


def main() -> int:
    """Runs the command."""
    parser = argparse.ArgumentParser("python -m benchmarks.job_file", description=__doc__)
    parser.add_argument("--budget", default="2m", help="of each program on each target")
    parser.add_argument("--copies", type=int, default=1, help="how many run the file at once")
    parser.add_argument("--db", help="an empty store (default: a temporary file)")
    parser.add_argument("--submit", action="store_true", help="start it with ray job submit")
    options = parser.parse_args()
    seconds = parse_duration(options.budget, "--budget")
    with (
        tempfile.TemporaryDirectory() as name,
        namespaced_cluster(dashboard=options.submit) as cluster,
    ):
        folder, start = Path(name), time.monotonic()
        (folder / "upload").mkdir()
        (folder / "upload" / "job.toml").write_text(_job_file(seconds))
        first, *_ = cluster.add_worker(), cluster.add_worker(), cluster.add_worker()
        outs, db = (
            [folder / f"tuned{n}" for n in range(options.copies)],
            options.db or folder / "db",
        )
        drivers = [
            subprocess.Popen(
                cluster.on_head(*_command(db, out, options.submit)),
                cwd=folder / "upload",
                env=cluster.environment,
                stdout=sys.stderr,
            )
            for out in outs
        ]
        time.sleep(seconds / 2)
        progress("Killing a worker, and adding one")
        cluster.kill(first)
        cluster.add_worker()
        for driver in drivers:
            driver.wait()
        printed = [json.loads(out.with_suffix(".json").read_text()) for out in outs]
        elapsed = time.monotonic() - start
    results = {
        f"{copy + 1}: {name} on {target}": job["targets"].get(target)
        or {"error": job["errors"][target]}
        for copy, each in enumerate(printed)
        for name, job in each["jobs"].items()
        for target in _TARGETS
    }
    print(f"{table(_COLUMNS, results)}\n\nIt took {elapsed:.0f} s.")
    return int(not all(each["ok"] for each in printed))


if __name__ == "__main__":
    launch(main)
