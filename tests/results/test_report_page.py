"""The report shows each job, loads nothing, and treats names as text."""

import json
from dataclasses import replace
from html.parser import HTMLParser

from executors.outcome import Outcome, Status
from results.records import Trial
from results.report import write_report
from tests.support.records import WORKLOAD, matmul, run_job, tiled, timed

NAME = "</script><blink>é & co</blink>"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.elements, self.text, self.charts = [("", {})], "", []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        tag, attributes = self.elements[-1]
        if tag != "script":
            self.text += data
        elif attributes and data.strip():
            self.charts.append(json.loads(data))


def test_a_finished_job(store, tmp_path):
    run_job(store, replace(WORKLOAD, name=NAME), dispatch=NAME)
    write_report(store, tmp_path / "report.html", lambda each: f"// {each.name}")
    page = Page(tmp_path / "report.html")
    for text in (f"{NAME} on host", f"// {NAME}", tiled(8).key, "4.00", "needs # bytes of stack"):
        assert text in page.text
    assert [each["layout"]["title"]["text"] for each in page.charts] == [
        "Where the time goes",
        "Convergence",
        "Run time against compile time",
        "Outcomes",
    ]
    assert "<blink>" not in json.dumps(page.charts)
    assert not any(tag in ("blink", "link") or "src" in rest for tag, rest in page.elements)
    assert "hunter2" not in page.text


def test_a_killed_job_of_another_iree(file_store, tmp_path):
    job = file_store.start_job(replace(WORKLOAD, iree_version="3.0.0"))
    file_store.add_trial(matmul(1, 2, 3), timed(tiled(2), 1.0, job=job.id))
    file_store.add_trial(matmul(4, 5, 6), Trial(tiled(2), Outcome(Status.RUN_TIMEOUT), job.id))
    write_report(file_store, tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    for text in ("No job has finished", "another IREE", tiled(2).key, "No trial passed"):
        assert text in page.text
