"""Plain, storable facts about a dispatch, found from its structure and never from a name."""

from search_spaces.summary.facts import SIZE_NAMES, Family, Summary, fold
from search_spaces.summary.reading import summarize

__all__ = ["SIZE_NAMES", "Family", "Summary", "fold", "summarize"]
