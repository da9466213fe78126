"""The ``query`` command, which takes either an op or a program."""

from __future__ import annotations

import gc
import json
from pathlib import Path
from typing import Any

import tuner
from tuner.cli import flags
from tuner.cli.answers import answer_config, answer_table, program_text
from tuner.cli.flags import Form
from tuner.errors import InputError
from tuner.options import DEFAULT_TARGET

_USAGE = "give OP SHAPE TYPE, as in `tuner query matmul 384x128x512 i8`, or a program's file"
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
    elif shape is None or element is None:
        raise InputError(_USAGE)
    elif inputs or parameters or function or compile_flags:
        raise InputError("--input, --parameters, --function and --compile-flag need a program")
    elif form is Form.SPEC:
        print(tuner.query_spec(op, shape, element, **options).rstrip())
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
