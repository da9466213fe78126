"""``--data`` and ``--max-error``, checked before any work starts."""

import math
import os
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dispatch_ir.target import Target
from importers.formats import format_of
from tuner.errors import InputError
from tuner.options.settings import PathLike, ProgramOptions, SearchOptions

Samples = PathLike | Iterable[Mapping[str, Any]]
Metric = Callable[[Sequence[Sequence[Any]], Sequence[Sequence[Any]]], float]
"""Takes the outputs of some samples and those of the model's own runtime, and gives an error."""

FEWEST_SAMPLES, MOST_SAMPLES = 4, 1000


@dataclass(frozen=True)
class AccuracyOptions:
    """A bound on the error, and the samples on which that is measured.

    Attributes:
        folder: Holds the files of samples that were given in memory.
    """

    files: tuple[Path, ...]
    bound: float
    metric: Metric | None = None
    folder: object = field(default=None, repr=False)


def accuracy_options(
    data: Samples | None, max_error: float | str | None, metric: Metric | None
) -> AccuracyOptions | None:
    """Gives ``None`` for a job that stays exact."""
    if max_error is None:
        if data is not None or metric:
            raise InputError(
                "--data and metric= serve only --max-error: give that too, such as 0.02"
            )
        return None
    if data is None:
        raise InputError(
            "--max-error needs real inputs, since random ones say nothing about accuracy: "
            "add --data with a folder of .npz files"
        )
    bound, folder = _bound(max_error, is_share=not metric), None
    if not isinstance(data, str | os.PathLike):
        folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        _save(data, Path(folder.name))
        data = folder.name
    files = sample_files(Path(data))
    if not FEWEST_SAMPLES <= len(files) <= MOST_SAMPLES:
        count = f"over {MOST_SAMPLES}" if len(files) > MOST_SAMPLES else len(files)
        raise InputError(
            f"--data has {count} samples: give from {FEWEST_SAMPLES} to {MOST_SAMPLES}, "
            "each an .npz file of named inputs. About 50 serve well"
        )
    return AccuracyOptions(files, bound, metric, folder)


def sample_files(folder: Path) -> tuple[Path, ...]:
    """Leaves hidden files out, such as those that macOS adds to an archive."""
    try:
        named = (x for x in folder.iterdir() if x.suffix.lower() == ".npz" and x.name[0] != ".")
        return tuple(sorted(named))
    except OSError as error:
        reason = f"cannot read --data {folder} ({error.strerror})"
        raise InputError(f"{reason}: name a folder of .npz files") from None


def _bound(given: float | str, *, is_share: bool) -> float:
    text = str(given).strip()
    try:
        bound = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        bound = math.nan
    if not 0 <= bound < (1 if is_share else math.inf):
        raise InputError(f"--max-error {text} is no share from 0 up to 1: write 0.02 or 2%")
    return bound


def _save(samples: Iterable[Mapping[str, Any]], folder: Path) -> None:
    import numpy as np

    for number, sample in zip(range(MOST_SAMPLES + 1), samples, strict=False):
        try:
            np.savez(folder / f"sample {number:04}.npz", allow_pickle=False, **sample)
        except (TypeError, ValueError):
            raise InputError(
                f"sample {number} of data= is no dictionary of arrays, by name"
            ) from None


def refuse_beside_max_error(
    source: ProgramOptions, scope: SearchOptions, targets: Sequence[Target]
) -> None:
    """Raises ``InputError`` for what cannot go with a search for precision."""
    if not format_of(source.path):
        raise InputError(
            "--max-error is measured against a model's runtime: give .onnx, .tflite or .pt2"
        )
    given = {
        "--strict-fp": source.strict_fp,
        "--no-rewrite": scope.rewrite is False,
        "--only": scope.only,
        "--compile-budget": scope.compile_budget,
        **{f"--target {each.name}": each.is_board or each.is_vmvx for each in targets},
    }
    if option := next((option for option, value in given.items() if value), None):
        raise InputError(f"{option} does not go with --max-error: leave one of them out")
