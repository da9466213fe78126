"""Shows on stderr where a job stands."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from rich.console import Console
from rich.text import Text

from results.units import format_cost
from tuner.records import DONE, Progress, Watcher

_LINE_INTERVAL_SECONDS = 3.0
_TICK_SECONDS = 0.5


@contextlib.contextmanager
def show_progress() -> Iterator[Watcher]:
    """Gives a watcher that updates each target's line on a terminal, and adds lines elsewhere.

    Meanwhile what libraries print goes to stderr too, so that stdout holds only the result.
    """
    console = Console(stderr=True, highlight=False)
    with contextlib.ExitStack() as stack:
        if console.is_terminal:
            status = stack.enter_context(console.status("starting", refresh_per_second=4))
            lines = _Lines(lambda every, _: status.update(Text("\n".join(every))), 0.0)
        else:
            stack.enter_context(contextlib.redirect_stdout(sys.stderr))
            lines = _Lines(lambda _, new: console.out("\n".join(new)), _LINE_INTERVAL_SECONDS)
        ticker = threading.Thread(target=lines.tick, daemon=True)
        ticker.start()
        stack.callback(ticker.join)
        stack.callback(lines.stopped.set)
        yield lines


class _Lines:
    """Shows a target's line when its stage changes, and again at intervals, news or not.

    Args:
        show: Takes the lines of all targets under way, and those that are due.
    """

    def __init__(self, show: Callable[[list[str], list[str]], None], interval: float) -> None:
        self._show, self._interval = show, interval
        self._latest: dict[str, tuple[Progress, float]] = {}
        self._shown: dict[str, tuple[str, float]] = {}
        self._lock, self.stopped = threading.Lock(), threading.Event()

    def __call__(self, progress: Progress) -> None:
        with self._lock:
            self._latest[progress.target] = progress, time.monotonic()
            if progress.stage == DONE:
                del self._latest[progress.target]
            self._refresh()

    def tick(self) -> None:
        while not self.stopped.wait(_TICK_SECONDS):
            with self._lock:
                self._refresh()

    def _refresh(self) -> None:
        now, every, due = time.monotonic(), [], []
        for name, (progress, at) in self._latest.items():
            left = max(0.0, progress.seconds_left - (now - at))
            every.append(_describe(replace(progress, seconds_left=left)))
            stage, shown_at = self._shown.get(name, ("", 0.0))
            if stage != progress.stage or now - shown_at >= self._interval:
                self._shown[name] = progress.stage, now
                due.append(every[-1])
        if due:
            self._show(every, due)


def _describe(progress: Progress) -> str:
    parts = [f"{progress.target}: {progress.stage}"]
    if progress.trials:
        parts.append(f"{progress.trials} trials")
    if best := progress.best_cost:
        default = progress.default_cost
        gain = f" ({default / best:.2f}x over the default)" if default else ""
        parts.append(f"best {format_cost(best, progress.measure)}{gain}")
    return ", ".join([*parts, f"{progress.seconds_left:.0f} s left"])
