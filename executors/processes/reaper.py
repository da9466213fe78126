"""Leaves no process and no file behind, even when the driver is killed.

Every child carries the job's folder in its environment, and so do its own children. The reaper,
this file run as a script, waits until its pipe from the driver closes. It then kills whatever
carries that mark and removes the folder. Nothing is registered, so nothing can be missed.
"""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_MARK = "LOWERING_TUNER_SCRATCH"


class ScratchFolder:
    """A private temporary folder, and the environment that ties a child's life to it."""

    def __init__(self) -> None:
        self.path = _temporary_root() / f"lowering-tuner-{os.urandom(8).hex()}"
        self._reaper = subprocess.Popen(
            [sys.executable, "-I", "-S", __file__, self.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:  # Only now, so that the folder never exists without its reaper.
            self.path.mkdir(0o700)
        except OSError:
            self.close()
            raise
        self.environment = {**os.environ, _MARK: str(self.path), "TMPDIR": str(self.path)}

    def close(self) -> None:
        """Kills the children and removes the folder."""
        # A fork of the driver may hold the pipe open, so closing it is not enough.
        self._reaper.communicate(b"\n")


def _temporary_root() -> Path:
    """IREE hands its temporary paths to a shell without quoting them."""
    root = Path(tempfile.gettempdir()).absolute()
    return root if re.fullmatch(r"[\w/.,:+=%-]+", str(root)) else Path("/tmp")


def _kill_marked(folder: str) -> bool:
    """Kills each process that carries the mark, and tells whether there was one."""
    mark = os.fsencode(f"{_MARK}={folder}")
    found = False
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if mark in (process / "environ").read_bytes().split(b"\0"):
                os.kill(int(process.name), signal.SIGKILL)
                found = True
    return found


def _clean_up_after_driver(folder: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    sys.stdin.buffer.read(1)
    # A process shows no environment in the middle of an exec, so one clean sweep proves nothing.
    clean_sweeps = 0
    while clean_sweeps < 2:
        clean_sweeps = 0 if _kill_marked(folder) else clean_sweeps + 1
        time.sleep(0.01)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _clean_up_after_driver(sys.argv[1])
