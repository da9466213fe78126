"""Real tasks from MLIR files."""

import tomllib
from collections.abc import Sequence
from pathlib import Path

from executors.base import Task
from executors.local import LocalExecutor
from tuner.frontend.listing import list_dispatches
from tuner.frontend.program import load_program
from tuner.options.settings import ProgramOptions
from tuner.targets import resolve_target, target_flags
from tuner.tracing.arguments import choose_arguments
from tuner.tracing.tasks import prepare_tasks

KERNELS = Path(__file__).parents[2] / "examples" / "kernels"


def inputs_of(path: Path) -> list[str]:
    """Gives the ``--input`` values of an example kernel, and none for any other file."""
    kernels = tomllib.loads((KERNELS / "inputs.toml").read_text())
    return kernels.get(path.stem, {}).get("inputs", [])


def tasks_of(
    path: Path | str,
    inputs: Sequence[str] = (),
    flags: Sequence[str] = (),
    threads: int = 1,
    strict_fp: bool = False,
    target_name: str = "host",
) -> list[Task]:
    """Gives a task for each distinct dispatch of a program that can be tuned."""
    path = Path(path)
    target = resolve_target(target_name, threads, flags)
    flags = target_flags(target, flags)
    with LocalExecutor(threads) as executor:
        program = load_program(
            ProgramOptions(path, inputs=tuple(inputs or inputs_of(path))), flags, executor
        )
        listing = list_dispatches(program, flags, executor)
        arguments = choose_arguments(listing)
        isolated = prepare_tasks(listing, arguments, target, executor, strict_fp=strict_fp)
    return [each.task for each in isolated if each.task]
