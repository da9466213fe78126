"""Shows on stderr where a job stands."""

import contextlib
import sys
import time
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from results.units import format_cost
from tuner.records import Progress, Watcher

_LINE_INTERVAL_SECONDS = 5.0


@contextlib.contextmanager
def show_progress() -> Iterator[Watcher]:
    """Gives a watcher that updates each target's line on a terminal, and adds lines elsewhere.

    Meanwhile what libraries print goes to stderr too, so that stdout holds only the result.
    """
    console = Console(stderr=True, highlight=False)
    if not console.is_terminal:
        with contextlib.redirect_stdout(sys.stderr):
            yield _PlainLines(console)
        return
    with console.status("starting", refresh_per_second=4) as status:
        latest: dict[str, tuple[float, str]] = {}

        def show(progress: Progress) -> None:
            now = time.monotonic()
            latest[progress.target] = now, _describe(progress)
            lines = (line for at, line in latest.values() if now - at < _LINE_INTERVAL_SECONDS)
            status.update(Text("\n".join(lines)))

        yield show


class _PlainLines:
    """Prints a line for a target when its stage changes, and otherwise every few seconds."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._printed: dict[str, tuple[str, float]] = {}

    def __call__(self, progress: Progress) -> None:
        (stage, at), now = self._printed.get(progress.target, ("", 0.0)), time.monotonic()
        if stage != progress.stage or now - at >= _LINE_INTERVAL_SECONDS:
            self._printed[progress.target] = progress.stage, now
            self._console.out(_describe(progress))


def _describe(progress: Progress) -> str:
    parts = [f"{progress.target}: {progress.stage}"]
    if progress.trials:
        parts.append(f"{progress.trials} trials")
    if best := progress.best_cost:
        default = progress.default_cost
        gain = f" ({default / best:.2f}x over the default)" if default else ""
        parts.append(f"best {format_cost(best, progress.measure)}{gain}")
    return ", ".join([*parts, f"{progress.seconds_left:.0f} s left"])
