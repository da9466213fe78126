"""One self-contained HTML page about everything in a store."""

from results.report.page import write_report

__all__ = ["write_report"]
