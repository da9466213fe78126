"""Where a store is: a file or a server, and how to speak of it without its password."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import quote

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from results.errors import ResultsError

_EXPECTED = (
    "give a file's path, a URL such as postgresql://user:password@host/database, "
    "or settings such as 'host=db dbname=tuning'"
)
_SCHEME = re.compile(r"\s*postgres(ql)?(\+\w+)?://", re.I)
_SETTINGS = re.compile(
    r"\s*(\w+\s*=.*[\s;])?(host|hostaddr|port|dbname|user|password|passfile|service|sslmode)\s*=",
    re.I | re.S,
)


def is_path(text: str) -> bool:
    """Tells a file's path from a URL, and from libpq's ``key=value`` settings."""
    is_url = "://" in text or text.startswith(("postgres:/", "postgresql:/"))
    return not is_url and not _SETTINGS.match(text)


@dataclass(frozen=True)
class Location:
    """An SQLite file, or libpq's settings for a PostgreSQL database. It is safe to print."""

    place: Path | Mapping[str, str] = field(repr=False)

    @classmethod
    def parse(cls, text: str | os.PathLike[str] | None) -> Location:
        """Reads ``--db``, which defaults to ``$TUNER_DB`` and then to ``tuning.db``."""
        text = os.fspath(text or os.environ.get("TUNER_DB") or "tuning.db")
        if "\0" in text:
            raise ResultsError(f"the store's location has a NUL character: {_EXPECTED}")
        if is_path(text):
            return cls(Path(os.path.expanduser(text)))  # noqa: PTH111 (leaves an unknown ~user)
        if scheme := _SCHEME.match(text):
            return cls(_settings(f"postgresql://{text[scheme.end() :]}"))
        return cls(_settings(text) if _SETTINGS.match(text) else _sqlite_file(text))

    def redact(self, message: str) -> str:
        """Takes the passwords out of a message from the database's driver."""
        if not isinstance(self.place, Path):
            for name, value in self.place.items():
                if value and ("password" in name or "secret" in name):
                    message = message.replace(value, "***")
        return message

    def __str__(self) -> str:
        if isinstance(self.place, Path):
            return str(self.place)
        names = ("service", "host", "hostaddr", "port", "dbname", "user")
        shown = (f"{name}={self.place[name]}" for name in names if self.place.get(name))
        return f"PostgreSQL ({' '.join(shown) or 'default settings'})"


def _sqlite_file(text: str) -> Path:
    try:
        url = make_url(text)
    except (ArgumentError, ValueError):
        raise ResultsError(f"the store's URL is malformed: {_EXPECTED}") from None
    if url.get_backend_name() != "sqlite" or not url.database:
        raise ResultsError(f"a store is an SQLite file or in PostgreSQL: {_EXPECTED}")
    return Path(url.database)


def _settings(text: str) -> dict[str, str]:
    """Lets libpq read either of its forms. Its complaints quote the text, so none is shown."""
    try:
        from psycopg import ProgrammingError
        from psycopg.conninfo import conninfo_to_dict
    except ImportError:
        raise ResultsError(
            "a store in PostgreSQL needs a driver: pip install 'psycopg[binary]'"
        ) from None
    malformed = ResultsError(
        f"the store's address is malformed: {_EXPECTED}; "
        "in a URL's password, write @ as %40, / as %2F and % as %25"
    )
    try:
        settings = {name: str(value) for name, value in conninfo_to_dict(text).items()}
    except (ProgrammingError, UnicodeError):
        raise malformed from None
    if _has_stray_password(settings):
        raise malformed
    return settings


def _has_stray_password(settings: Mapping[str, str]) -> bool:
    """Tells whether a password that lacks its escapes may have run over into what is shown."""
    host, port, name, user = (settings.get(each, "") for each in ("host", "port", "dbname", "user"))
    return bool(
        re.search(r"[^,]@", host)
        or re.search(r"[^\d,]", port)
        or "@" in name
        or "password=" in f"{host}{name}{user}".lower()
    )


def is_read_only(path: Path) -> bool:
    """Tells whether a store cannot be written, for which SQLite needs its folder too."""
    return not all(os.access(each, os.W_OK) for each in (path, path.resolve().parent))


def has_log(path: Path) -> bool:
    """Tells whether some commits may be only in the log, as while a job runs or after a kill."""
    try:
        return _beside(path, "wal").stat().st_size > 0
    except FileNotFoundError:
        return False


def needs_recovery(path: Path) -> bool:
    """Tells whether the log's index must be written before the store can be read."""
    return has_log(path) and not _beside(path, "shm").exists()


def copy_into(folder: Path, path: Path) -> Path:
    """Copies a store with its log, and gives the copy."""
    copy = shutil.copyfile(path, folder / "copy.db")
    if has_log(path):
        shutil.copyfile(_beside(path, "wal"), _beside(copy, "wal"))
    return copy


def url_of(path: Path, create: bool) -> URL:
    """Gives what SQLAlchemy connects to. Without ``create``, SQLite makes no database."""
    options = {"mode": "rwc" if create else "rw"}
    if not create and is_read_only(path):  # Only an immutable store is read without making a log.
        options = {"mode": "ro"} if has_log(path) else {"mode": "ro", "immutable": "1"}
    file = f"file:{quote(os.fsencode(path.absolute()))}"
    return URL.create("sqlite", database=file, query={"uri": "true", **options})


def _beside(path: Path, suffix: str) -> Path:
    return Path(f"{path.resolve()}-{suffix}")
