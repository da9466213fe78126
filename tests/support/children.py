"""Watches the processes that a test has started."""

import contextlib
import time

import psutil


def until(condition, seconds=60):
    """Gives the first true value of a condition."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.01)
    return value


def is_alive(process: psutil.Process) -> bool:
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def descendants(word: str, of: int | None = None) -> list[psutil.Process]:
    """Lists the live descendants whose command line holds a word."""
    found = []
    for process in psutil.Process(of).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if is_alive(process) and word in " ".join(process.cmdline()):
                found.append(process)
    return found
