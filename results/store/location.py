"""Where a store is: a file or a URL, and how to speak of it without its password."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from results.errors import ResultsError

_EXPECTED = "give a file's path, or a URL such as postgresql://user:password@host/database"


@dataclass(frozen=True)
class Location:
    """An SQLite file or a PostgreSQL database. Its text form is safe to print."""

    place: Path | URL = field(repr=False)

    @classmethod
    def parse(cls, text: str | os.PathLike[str] | None) -> Location:
        """Reads ``--db``, which defaults to ``$TUNER_DB`` and then to ``tuning.db``."""
        text = os.fspath(text or os.environ.get("TUNER_DB") or "tuning.db")
        if "\0" in text:
            raise ResultsError(f"the store's location has a NUL character: {_EXPECTED}")
        if "://" not in text and not text.startswith(("postgres:/", "postgresql:/")):
            return cls(Path(os.path.expanduser(text)))  # noqa: PTH111 (leaves an unknown ~user)
        try:
            url = make_url(text)
        except (ArgumentError, ValueError):
            raise ResultsError(f"the store's URL is malformed: {_EXPECTED}") from None
        return cls._of_url(url)

    @classmethod
    def _of_url(cls, url: URL) -> Location:
        backend = url.get_backend_name()
        if backend == "sqlite" and url.database:
            return cls(Path(url.database))
        if backend not in ("postgresql", "postgres"):
            raise ResultsError(f"a store is an SQLite file or in PostgreSQL: {_EXPECTED}")
        if "@" in f"{url.host}{url.database}":
            raise ResultsError("the store's URL has a second '@': write one in a password as %40")
        return cls(url if "+" in url.drivername else url.set(drivername="postgresql+psycopg"))

    def redact(self, message: str) -> str:
        """Takes the passwords out of a message from the database's driver."""
        if isinstance(self.place, URL):
            options = self.place.normalized_query
            secrets = [each for name in options if "password" in name for each in options[name]]
            for secret in filter(None, [self.place.password, *secrets]):
                message = message.replace(secret, "***")
        return message

    def __str__(self) -> str:
        if isinstance(self.place, URL):
            return self.place.set(drivername="postgresql", query={}).render_as_string()
        return str(self.place)
