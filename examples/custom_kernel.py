"""Tunes a kernel that the system's C compiler builds: the tiles of a transpose.

Run it as ``python examples/custom_kernel.py``.
"""

import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

import tuner

SIZES = (4, 8, 16, 32, 64)
SOURCE = """
void transpose(const float *in, float *out, long m, long n) {
  for (long i0 = 0; i0 < m; i0 += ROWS)
    for (long j0 = 0; j0 < n; j0 += COLUMNS)
      for (long j = j0; j < j0 + COLUMNS && j < n; ++j)
        for (long i = i0; i < i0 + ROWS && i < m; ++i) out[j * m + i] = in[i * n + j];
}
"""


class TileSpace:
    """Two knobs: the sides of a tile."""

    strategy = "tiled"

    def __init__(self) -> None:
        self.knobs = {"rows": SIZES, "columns": SIZES}

    def settle(self, wish: tuner.Knobs) -> tuner.Config:
        choices = tuner.Choices(wish)
        for name, values in self.knobs.items():
            choices.pick(name, values, default=16)
        return tuner.Config(self.strategy, choices.made)

    def seeds(self) -> list[tuner.Config]:
        return [self.settle({})]


def source_of(config: tuner.Config) -> str:
    """The default has no knobs, and so no tiles."""
    rows, columns = config.knobs.get("rows", "m"), config.knobs.get("columns", "n")
    return f"#define ROWS {rows}\n#define COLUMNS {columns}\n{SOURCE}"


def build(config: tuner.Config) -> bytes:
    with tempfile.NamedTemporaryFile() as library:
        command = ["cc", "-O2", "-shared", "-fPIC", "-x", "c", "-", "-o", library.name]
        subprocess.run(command, input=source_of(config), text=True, check=True)
        return Path(library.name).read_bytes()


def load(binary: bytes) -> Callable[[np.ndarray, np.ndarray], None]:
    with tempfile.NamedTemporaryFile(buffering=0) as library:
        library.write(binary)
        transpose = ctypes.CDLL(library.name).transpose
    return lambda x, y: transpose(x.ctypes, y.ctypes, *map(ctypes.c_long, x.shape))


def sample(rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(0).random((rows, columns), np.float32)
    return x, np.empty((columns, rows), np.float32)


def main() -> None:
    kernel = tuner.CustomKernel(
        name="c_transpose",
        space=TileSpace(),
        build=build,
        load=load,
        reference=lambda x, y: np.copyto(y, x.T),
        samples=[sample(1024, 1024), sample(67, 3)],
        export=lambda config: {"transpose.c": source_of(config)},
    )
    with tempfile.TemporaryDirectory() as folder:
        db = Path(folder, "tuning.db")
        tuner.tune(kernel, threads=1, trials=8, db=db, out=Path(folder, "tuned"))
        print(tuner.trials(db=db)[["knobs", "status", "cost"]])
        print(tuner.query("c_transpose", "1024x1024", threads=1, db=db).config.key)


if __name__ == "__main__":
    main()
