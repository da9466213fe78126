"""Runs an importer in a child under limits, since a damaged model can crash or hang it."""

import json
import re
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from executors.parking import Parked
from executors.processes.host import Host
from executors.processes.supervisor import Allowance, describe_exit
from tuner.errors import InputError, TunerError
from tuner.programs.importers.formats import format_of

REFUSED = 2
"""The exit status of a child whose output is not a program, but the reason why there is none."""

_DIAGNOSTIC = re.compile(r"error: (.+)")


def import_program(
    path: Path, inputs: Sequence[str] | None, archives: Sequence[str], timeout: float
) -> Parked:
    """Gives bytecode that holds all weights, and in which a model has the sizes of ``inputs``.

    Raises:
        InputError: If the model, an input or an archive is at fault, or an extra is missing.
    """
    if model := format_of(path):
        model.require_installed()
    allowance = Allowance.of_machine()
    with closing(Host(preload=[])) as host, host.folder() as folder:
        output = folder / "output"
        request = json.dumps([str(path), inputs, archives, str(output)]).encode()
        ended = host.command([sys.executable, "-P", "-m", __package__], request, allowance, timeout)
        if ended.code == 0:
            return Parked(output)
        if ended.code is None:
            raise TunerError(f"importing {path} was stopped after {timeout:.3g} s")
        if ended.code == REFUSED and output.exists():
            reasons = [output.read_text(encoding="utf-8"), *_DIAGNOSTIC.findall(ended.stderr)[:1]]
        else:
            crash = f"{path} may be damaged, as its importer {describe_exit(ended.code)}"
            reasons = [crash, *ended.stderr.strip().splitlines()[-1:]]
    raise InputError(": ".join(each[:500] for each in reasons))
