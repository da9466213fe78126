"""IREE's own builds of a program, cached on disk by content."""

import hashlib
import importlib.metadata
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.tuning import COMPILE_TIMEOUT
from dispatch_ir.target import Target
from executors.base import Build, Executor
from executors.outcome import Status

HOST_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
)
DEFAULT, DATA_TILED = "default", "data-tiled"
_FLAGS = {DEFAULT: HOST_FLAGS, DATA_TILED: (*HOST_FLAGS, "--iree-opt-data-tiling")}


@dataclass(frozen=True)
class StockCache:
    """Keeps failures too, since a build that runs out of time is the dearest to repeat."""

    folder: Path
    target: Target
    executor: Executor

    def builds(self, program: Path) -> dict[str, Build]:
        """Gives the default and the data-tiled build, by name."""
        with ThreadPoolExecutor() as pool:
            builds = pool.map(partial(self.build, program.read_bytes()), _FLAGS.values())
            return dict(zip(_FLAGS, builds, strict=True))

    def build(self, source: bytes, flags: tuple[str, ...]) -> Build:
        """Gives the build under any flags."""
        version = importlib.metadata.version("iree-base-compiler")
        key = repr((source, flags, version, self.target.cpu, self.target.features))
        record = self.folder / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
        module = record.with_suffix(".vmfb")
        if record.exists():
            status, reason, seconds = json.loads(record.read_text())
            return Build(Status(status), reason, module.read_bytes(), seconds=seconds)
        build = self.executor.compile(source, flags, None, COMPILE_TIMEOUT).result()
        starved = build.status is Status.COMPILE_TIMEOUT and build.seconds < 0.8 * COMPILE_TIMEOUT
        if not starved:
            self.folder.mkdir(parents=True, exist_ok=True)
            module.write_bytes(build.output)
            draft = record.with_suffix(".partial")
            draft.write_text(json.dumps([build.status, build.reason, build.seconds]))
            draft.replace(record)
        return build
