"""The ``query`` command, for an op or a program. It does without Rich, which is slow to import."""

from __future__ import annotations

import gc
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import tuner
from dispatch_ir.target import COUNTS
from results.units import format_cost, format_seconds
from tuner.cli import flags
from tuner.cli.flags import Form
from tuner.errors import InputError
from tuner.options.settings import DEFAULT_TARGET

if TYPE_CHECKING:
    from results.query import Answer
    from tuner.api.program_query import ProgramAnswer


def answer_table(answer: Answer) -> str:
    """Gives a line for each fact. The figures of a nearest answer are marked as its neighbour's."""
    exact, measure = answer.match == "exact", answer.subject.target.measure
    theirs = "" if exact else " (the neighbour's)"
    unconfirmed = "it was only checked and timed" if exact else "it never ran on what was asked"
    rows = [
        ("match", "exact" if exact else "nearest: not measured on what was asked"),
        *([] if exact else [("distance", f"{answer.distance:.1f} (doubling a size adds about 1)")]),
        ("dispatch", answer.subject.summary.description),
        ("config", answer.config.key),
        *([("adapted from", answer.trial.config.key)] * (answer.config != answer.trial.config)),
        (
            "count" if measure in COUNTS else "time",
            format_cost(answer.cost, measure) + theirs,
        ),
        ("speedup", f"{answer.speedup:.2f}x{theirs}" if answer.speedup else "-"),
        ("compile time", format_seconds(answer.trial.outcome.compile_seconds)),
        (
            "confirmed",
            "by a final race" if answer.confirmed else f"no, {unconfirmed}",
        ),
        ("from", answer.program or "-"),
        *(("also fits", each.summary.description) for each in answer.others),
    ]
    return "\n".join(f"{label:<14}{value}" for label, value in rows)


def answer_config(answer: Answer) -> str:
    """Gives the strategy and its knobs, and under them IREE's attribute if there is one."""
    from results.query.adapting import lowering_config  # It loads the search spaces.

    remark = "" if answer.match == "exact" else "  // not measured"
    return "\n".join(filter(None, (answer.config.key + remark, lowering_config(answer))))


def program_text(found: ProgramAnswer, word: Callable[[Answer], str]) -> str:
    """Gives a paragraph for each dispatch."""
    return "\n\n".join(
        f"{each.name}: {each.description}\n"
        + (word(each.answer) if each.answer else f"no answer: {each.note}")
        for each in found.dispatches
    )


_WORDING = {Form.TABLE: answer_table, Form.CONFIG: answer_config}


def query(
    op: flags.Op,
    shape: flags.Shape = None,
    element: flags.Element = None,
    inputs: flags.Inputs = None,
    parameters: flags.Parameters = None,
    function: flags.Function = None,
    target: flags.Target = DEFAULT_TARGET,
    targets_file: flags.TargetsFile = None,
    threads: flags.Threads = None,
    compile_budget: flags.DispatchCompileBudget = None,
    compile_flags: flags.CompileFlags = None,
    strict_fp: flags.StrictFp = False,
    db: flags.Db = None,
    form: flags.Format = Form.TABLE,
    as_json: flags.Json = False,
) -> None:
    """Look up stored configs, as in: tuner query matmul 384x128x512 i8, or: tuner query FILE"""
    if as_json and form not in (Form.TABLE, Form.JSON):
        raise InputError(f"--json and --format {form} exclude each other: give one")
    form = Form.JSON if as_json else form
    options: dict[str, Any] = {
        "target": target,
        "targets_file": targets_file,
        "threads": threads,
        "compile_budget": compile_budget,
        "strict_fp": strict_fp,
        "db": db,
    }
    if shape is None and (Path(op).suffix or Path(op).is_file()):
        found = tuner.query_program(
            op,
            inputs=inputs or (),
            parameters=parameters or (),
            function=function,
            compile_flags=compile_flags or (),
            **options,
        )
        print(_of_program(found, form))
    elif shape is None:
        from tuner.api.querying import USAGE

        raise InputError(USAGE)
    elif inputs or parameters or function or compile_flags:
        raise InputError("--input, --parameters, --function and --compile-flag need a program")
    elif form is Form.SPEC:
        print(tuner.query_spec(op, shape, element or "", **options).rstrip())
    else:
        gc.disable()  # The process is mostly imports, and ends before garbage could matter.
        answer = tuner.query(op, shape, element, **options)
        gc.freeze()  # Spares the collection at exit.
        print(
            json.dumps(answer.as_json(), indent=2) if form is Form.JSON else _WORDING[form](answer)
        )


def _of_program(found: tuner.ProgramAnswer, form: Form) -> str:
    if form is Form.SPEC:
        return found.spec().rstrip()
    if form is Form.JSON:
        return json.dumps(found.as_json(), indent=2)
    return program_text(found, _WORDING[form])
