"""Watches the processes that a test has started."""

import contextlib
import time

import psutil

from benchmarks.kills import is_alive


def until(condition, seconds=60):
    """Gives the first true value of a condition."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "waited in vain"
        time.sleep(0.01)
    return value


def assert_all_end(processes, seconds=30):
    assert processes
    until(lambda: not any(map(is_alive, processes)), seconds)


def descendants(word: str, of: int | None = None) -> list[psutil.Process]:
    """Lists the live descendants whose command line holds a word."""
    found = []
    for process in psutil.Process(of).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if is_alive(process) and word in " ".join(process.cmdline()):
                found.append(process)
    return found
