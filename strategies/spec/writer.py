"""Writes the tuning spec of a program."""

import re
import textwrap
from collections.abc import Sequence

from iree.compiler import ir

from search_spaces.space import DEFAULT
from strategies.spec.indexing import indexed, scripts_of
from strategies.spec.linking import MARKER, Assignment, link, print_library

_ENTRY_POINT = "apply_all"
_MOST_QUOTED = 4
_SEQUENCE = re.compile(r"^ *transform\.named_sequence ", re.MULTILINE)


def build_spec(assignments: Sequence[Assignment]) -> str:
    """Gives the text of a spec that applies each config to its dispatch, in any program.

    It is indexed, and quotes the scripts in a comment if they are few. VMVX could not open an
    indexed spec.

    Raises:
        RefusedError: A strategy is unknown, or cannot lower its dispatch with its config.
    """
    effective = _effective(assignments)
    if not effective or effective[0].problem.target.is_vmvx:
        return open_spec(effective)
    with ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        comments = {_ENTRY_POINT: "//\n".join(map(_comment, effective))}
        spec = print_library(indexed(effective, _ENTRY_POINT), comments)
    if len(effective) > _MOST_QUOTED:
        return spec
    quoted = textwrap.indent(scripts_of(spec), "// ", lambda _: True)
    return f"{spec}\n// The bytecode above, for reading:\n{quoted}"


def open_spec(assignments: Sequence[Assignment]) -> str:
    """Gives a spec whose scripts stand in the open. It is quicker to make and to apply."""
    with ir.Context() as context, ir.Location.unknown():
        context.enable_multithreading(False)
        module, scripts = link(_effective(assignments), _ENTRY_POINT)
        return print_library(module, {name: _comment(each) for name, each in scripts.items()})


def needs_one_thread(spec: str) -> bool:
    """Tells whether a spec has several sequences, with which a threaded compiler can deadlock.

    IREE verifies a spec under a lock, and MLIR hands each of several sequences to the thread pool.
    The thread that waits for them may pick up another dispatch, and then waits for its own lock.
    """
    return len(_SEQUENCE.findall(spec)) > 1


def applied_signature(function: ir.OpView) -> str | None:
    """Gives the signature of the dispatch that a spec took a function for, if it changed it."""
    attributes = function.attributes
    return str(attributes[MARKER].value) if MARKER in attributes else None


def _effective(assignments: Sequence[Assignment]) -> list[Assignment]:
    """Keeps the first assignment of each dispatch, unless it leaves the choice to IREE."""
    first: dict[str, Assignment] = {}
    for assignment in assignments:
        first.setdefault(assignment.problem.dispatch.signature, assignment)
    return [assignment for assignment in first.values() if assignment.config != DEFAULT]


def _comment(assignment: Assignment) -> str:
    """Names come from users' files, so nothing in them may end the comment or the line."""
    lines = [assignment.site.name, assignment.config.key, *assignment.note.splitlines()]
    printable = ("".join(c if c.isprintable() else "?" for c in line) for line in lines)
    return "".join(f"// {line}\n" for line in printable)
