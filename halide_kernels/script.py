"""Writes a schedule as the Python function that is compiled in a trial, and then exported."""

import json
import keyword
import textwrap
from collections.abc import Sequence
from itertools import chain, count

from halide_kernels.needs import Need
from halide_kernels.pipeline import FuncGraph, HalideFunc

RESERVED = ("hl", "Tail", "generator", "pipeline", "schedule", "funcs", "f", "at")
"""The names that a script uses itself."""

_WIDTH = 96


def unique(name: str, taken: set[str]) -> str:
    """Takes a name, with a number if it needs one to be new."""
    numbered = (f"{name}_{number}" for number in count(2))
    new = next(each for each in chain([name], numbered) if each not in taken)
    taken.add(new)
    return new


class Schedule:
    """Collects the calls of a schedule, Func by Func."""

    def __init__(self, pipeline: FuncGraph) -> None:
        self._pipeline, functions = pipeline, pipeline.functions
        self.needs: list[Need] = []
        self._taken = {*RESERVED, *(f.name for f in functions)}
        self._taken |= {name for f in functions for name in f.variables}
        self._taken |= {r.name for f in functions for stage in f.stages for r in stage.reductions}
        self._new: dict[tuple[str, bool], str] = {}
        self._bound: set[str] = set()
        self._used: dict[int, HalideFunc] = {}
        self._lines: list[str] = []
        self._latest = ("", "")

    def variable(self, name: str, *, is_reduction: bool = False) -> str:
        """Declares a variable, and gives its identifier."""
        if (name, is_reduction) not in self._new:
            self._new[name, is_reduction] = unique(name, self._taken)
            self._bound.add(self._new[name, is_reduction])
        return self._new[name, is_reduction]

    def func(self, name: str) -> str:
        """Gives an identifier for a Func that the schedule makes."""
        return unique(name, self._taken)

    def call(
        self,
        function: HalideFunc,
        method: str,
        *arguments: object,
        stage: int = 0,
        result: str = "",
    ) -> None:
        """Adds a call on a stage. Calls on one stage are chained while the line has room."""
        if function.name != self._latest[0]:
            self._introduce(function)
        subject = f"{function.name}.update({stage - 1})" if stage else function.name
        call = f".{method}({', '.join(map(str, arguments))})"
        if self._latest[1] == subject and not result and len(self._lines[-1] + call) <= _WIDTH:
            self._lines[-1] += call
        else:
            self._lines.append(f"{result} = " * bool(result) + subject + call)
        self._latest = function.name, "" if result else subject

    def text(self) -> str:
        """Gives a module that defines ``schedule``."""
        pipeline = self._pipeline
        body = [*self._declarations(), *self._lines, ""]
        for need in self.needs:
            extent = f"{need.name}.output_buffers()[0].dim({need.dim}).extent()"
            body += ["generator.add_requirement(", f'    {extent} {need.condition}, "{need}"', ")"]
        sizes = "It asserts what it needs of the sizes." if self.needs else "It takes any sizes."
        return (
            f'"""A schedule of the generator {pipeline.name}, for {pipeline.target}."""\n\n'
            "import halide as hl\n\nTail = hl.TailStrategy\n\n\n"
            "def schedule(generator):\n"
            f'    """Call it at the end of generate(), as schedule(self). {sizes}"""\n'
            + textwrap.indent("\n".join(body).rstrip(), "    ")
            + "\n"
        )

    def _introduce(self, function: HalideFunc) -> None:
        self._lines.append("")
        if function.position < len(self._pipeline.functions):
            self._used[function.position] = original = self._pipeline.functions[function.position]
            self._bind(original.variables, f"{function.name}.args()")
            for at, stage in enumerate(original.stages[1:]):
                self._bind([r.name for r in stage.reductions], f"{function.name}.rvars({at})")

    def _bind(self, names: Sequence[str], source: str) -> None:
        if not self._bound.issuperset(names):
            self._lines.append(f"{_targets(names)} = {source}")
            self._bound.update(names)

    def _declarations(self) -> list[str]:
        outputs = ", ".join(member(name) for name in self._pipeline.outputs)
        used = [self._used[position] for position in sorted(self._used)]
        stems = json.dumps([each.stem for each in used])
        lines = [
            f"pipeline = hl.Pipeline([{outputs}])",
            f"funcs = [pipeline.get_func(at) for at in {sorted(self._used)}]",
            f'assert [f.name().rstrip("$0123456789") for f in funcs] == {stems}, "tune again"',
            f"{_targets([each.name for each in used])} = funcs",
        ]
        if pure := [name for (_, is_reduction), name in self._new.items() if not is_reduction]:
            lines.append(f"{_targets(pure)} = hl.vars({json.dumps(' '.join(pure))})")
        reductions = (name for (_, is_reduction), name in self._new.items() if is_reduction)
        return (
            [*lines, *(f"{name} = hl.RVar({json.dumps(name)})" for name in reductions)]
            if used
            else []
        )


def _targets(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) > 1 else f"({names[0]},)" if names else "()"


def member(name: str) -> str:
    """Spells an input or an output of the generator."""
    is_plain = name.isidentifier() and not keyword.iskeyword(name)
    return f"generator.{name}" if is_plain else f"getattr(generator, {name!r})"
