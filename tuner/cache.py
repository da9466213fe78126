"""Keeps the results of slow steps between runs, under a digest of all that they depend on.

An entry is plain JSON and some files. One that is missing, damaged or cannot be written only costs
the time to do its step again.
"""

import contextlib
import functools
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from executors.spill import Data, Spilled, spilled
from executors.toolchain import cache_folder
from results.records import installed_iree
from tuner.errors import InputError

VARIABLE = "TUNER_CACHE_GIB"

_DEFAULT_GIB = 4.0
_FACTS = "facts.json"
_FORMAT_VERSION = 1
_PACKAGES = ("dispatch_ir", "importers", "rewrites", "search_spaces", "strategies", "tuner")
"""Those whose code has a say in what is kept."""


@dataclass(frozen=True)
class Kept:
    """What a step gave."""

    facts: Any
    files: Sequence[Spilled] = ()


class CacheEntry:
    """The place of one result. The ``repr`` of ``key`` must be the same in every run."""

    def __init__(self, step: str, *key: object) -> None:
        whole = ascii((_FORMAT_VERSION, _installation(), key)).encode()
        self._folder = cache_folder() / "steps" / f"{step}-{hashlib.sha256(whole).hexdigest()[:32]}"

    def read(self) -> Kept | None:
        with contextlib.suppress(OSError, ValueError, TypeError):
            facts, digests = json.loads((self._folder / _FACTS).read_text())
            files = [Spilled(self._folder / str(n)) for n in range(len(digests) * bool(_limit()))]
            if [each.digest for each in files] == digests:
                os.utime(self._folder)
                return Kept(facts, files)
        return None

    def write(self, facts: object, files: Sequence[Data] = ()) -> None:
        """Makes room by removing the entries that were used longest ago."""
        kept, root = list(map(spilled, files)), self._folder.parent
        size = sum(each.path.stat().st_size for each in kept)
        if size > _limit():
            return
        with contextlib.suppress(OSError):
            root.mkdir(0o700, parents=True, exist_ok=True)  # It may hold a model's weights.
            if size:
                _trim(root, _limit() - size)
            with tempfile.TemporaryDirectory(dir=root) as name:
                (new := Path(name, "entry")).mkdir()
                for position, each in enumerate(kept):
                    shutil.copyfile(each.path, new / str(position))
                (new / _FACTS).write_text(json.dumps([facts, [each.digest for each in kept]]))
                shutil.rmtree(self._folder, ignore_errors=True)
                new.rename(self._folder)


def _limit() -> float:
    """Gives the bytes that all files may take."""
    text = os.environ.get(VARIABLE) or _DEFAULT_GIB
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 2**30
    raise InputError(f"${VARIABLE} is {text!r}: give a number of GiB, or 0 to keep no programs")


def _trim(root: Path, room: float) -> None:
    for folder in sorted(root.iterdir(), key=lambda each: -each.stat().st_mtime):
        room -= sum(each.stat().st_size for each in folder.rglob("*"))
        if room < 0:
            shutil.rmtree(folder, ignore_errors=True)


@functools.cache
def _installation() -> str:
    """Changes with any release of IREE, and with any edit of this project."""
    root, digest = Path(__file__).parents[1], hashlib.sha256(installed_iree().encode())
    for path in sorted(path for name in _PACKAGES for path in (root / name).rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()
