"""``report``, ``merge``, ``trials`` and ``study``, which work on a whole store."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from results.export import read_exports
from results.records import Choice
from results.store import Store
from results.store.location import Location
from tuner.errors import InputError, translating_errors
from tuner.options.settings import DEFAULT_OUT, DEFAULT_REPORT, PathLike

if TYPE_CHECKING:
    import optuna
    import pandas as pd


def report(
    out: PathLike = DEFAULT_REPORT, *, exports: Sequence[PathLike] = (), db: PathLike | None = None
) -> Path:
    """Writes one HTML page, which opens offline, about every job in a store.

    Args:
        exports: Folders that ``tune`` wrote, from which the winners' scripts are taken. By
            default, the default ``--out`` if it holds an export.

    Raises:
        InputError: If the store or an export cannot be read, or the page cannot be written.
    """
    from results.report import write_report

    _require_apart(Path(out), db)
    if not exports and any(Path(DEFAULT_OUT).glob("*/configs.json")):
        exports = [DEFAULT_OUT]
    with translating_errors(), Store(db) as store:
        found = [each for folder in _several(exports) for each in read_exports(Path(folder))]

        def script_of(choice: Choice) -> str | None:
            return next(filter(None, (each.script_of(choice) for each in found)), None)

        write_report(store, Path(out), script_of)
    return Path(out)


def merge(sources: Sequence[PathLike], *, db: PathLike | None = None) -> int:
    """Copies other stores into ``db``, and counts the trials that it gains. Repeating is harmless.

    Raises:
        InputError: If a store cannot be used. All are opened before anything is copied.
    """
    with translating_errors(), ExitStack() as stack:
        others = [stack.enter_context(Store(each)) for each in _several(sources)]
        store = stack.enter_context(Store(db, create=True))
        return sum(store.merge(other) for other in others)


def trials(out: PathLike | None = None, *, db: PathLike | None = None) -> pd.DataFrame:
    """Gives a store's trials, one in each row, and also writes them if ``out`` names a file.

    Args:
        out: Ends in ``.csv`` or ``.parquet``.

    Raises:
        InputError: If the store cannot be read, or the file cannot be written.

    Example:
        >>> tuner.trials().query("status == 'ok'").groupby("subject").cost.min()
    """
    from results.dataset import trials_frame, write_frame

    with translating_errors(), Store(db) as store:
        frame = trials_frame(store)
        if out is not None:
            _require_apart(Path(out), db)
            write_frame(frame, Path(out))
    return frame


def study(
    dispatch: str = "", *, db: PathLike | None = None, storage: str | None = None
) -> optuna.Study:
    """Gives one dispatch's trials as an Optuna study, whose objectives are cost and compile time.

    Args:
        dispatch: A ``subject`` or a ``signature`` of ``trials``, or a part of a ``description``.
        storage: Optuna's address of a database for its dashboard. An earlier copy is replaced.

    Raises:
        InputError: Unless exactly one dispatch fits.

    Example:
        >>> optuna.visualization.plot_pareto_front(tuner.study("matmul")).show()
    """
    from results.studies import study_of, trials_of

    with translating_errors():
        return study_of(trials_of(trials(db=db), dispatch), storage)


def _several(paths: Sequence[PathLike]) -> Sequence[PathLike]:
    """Takes a lone path as one value, not as its letters."""
    return [paths] if isinstance(paths, str | os.PathLike) else paths


def _require_apart(out: Path, db: PathLike | None) -> None:
    with translating_errors():
        store = Location.parse(db).place
    if isinstance(store, Path) and os.path.realpath(store) == os.path.realpath(out):
        raise InputError(f"{out} is the store, and would be overwritten: name another file")
