"""The database of trials and jobs."""

from results.store.store import Store

__all__ = ["Store"]
