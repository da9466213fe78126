import time

from tuner.cli import progress
from tuner.records import DONE, Progress


def test_a_step_that_reports_nothing_is_not_silent(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LINE_INTERVAL_SECONDS", 0.01)
    monkeypatch.setattr(progress, "_TICK_SECONDS", 0.01)
    said = ""
    with progress.show_progress() as watcher:
        watcher(Progress("host", "building the program", 100))
        for _ in range(3000):
            time.sleep(0.01)
            if (said := said + capsys.readouterr().err).count("host: building the program") > 2:
                break
        watcher(Progress("host", DONE, 90))
    assert said.count("host: building the program") > 2 and DONE not in capsys.readouterr().err
