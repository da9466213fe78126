"""Creates ops, each in the outermost loop where its operands exist."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from iree.compiler import ir
from iree.compiler.dialects import scf

from dispatch_ir.elements import bits, is_float


@dataclass
class Scope:
    """The body of a loop. While an inner loop is open, new ops go in front of that."""

    depth: int
    point: ir.InsertionPoint
    open: bool = True


@dataclass(frozen=True)
class SsaValue:
    """An SSA value.

    Attributes:
        width: Its number of lanes, or 0 for a scalar.
        epoch: Set if it was read from memory that changes: when that was.
    """

    value: ir.Value
    element: str
    width: int
    scope: Scope
    epoch: int | None = None


class Builder:
    """Fills the function at the current insertion point."""

    def __init__(self) -> None:
        self._scopes = [Scope(0, ir.InsertionPoint.current)]
        self._types: dict[tuple[str, int], ir.Type] = {}
        self._epoch = 0

    def type(self, element: str, width: int = 0) -> ir.Type:
        """Gives a scalar or vector type."""
        if (element, width) not in self._types:
            scalar = ir.Type.parse(element)
            self._types[element, width] = ir.VectorType.get([width], scalar) if width else scalar
        return self._types[element, width]

    def given(self, value: ir.Value, element: str) -> SsaValue:
        """Wraps a value that exists from the start."""
        return SsaValue(value, element, 0, self._scopes[0])

    def is_current(self, code: SsaValue) -> bool:
        """Tells whether a value can be used again here."""
        return code.scope.open and code.epoch in (None, self._epoch)

    def op(
        self,
        name: str,
        operands: Sequence[SsaValue],
        element: str,
        width: int = 0,
        attributes: Mapping[str, ir.Attribute] | None = None,
        *,
        volatile: bool = False,
    ) -> SsaValue:
        """Creates an op with one result. A volatile one stays in the innermost loop."""
        outermost = self._scopes[-1 if volatile else min(1, len(self._scopes) - 1)]
        scope = max([outermost, *(each.scope for each in operands)], key=lambda each: each.depth)
        values, results = [each.value for each in operands], [self.type(element, width)]
        made = ir.Operation.create(name, results, values, dict(attributes or {}), ip=scope.point)
        changing = volatile or any(each.epoch is not None for each in operands)
        return SsaValue(made.result, element, width, scope, self._epoch if changing else None)

    def store(self, name: str, operands: Sequence[SsaValue]) -> None:
        """Creates an op that changes memory."""
        ir.Operation.create(name, [], [each.value for each in operands], ip=self._scopes[-1].point)
        self._epoch += 1

    def prefetch(self, whole: SsaValue, address: SsaValue, *, level: int = 1) -> None:
        """Asks for a line in one level of cache. The address may lie outside the buffer."""
        hints = {
            "isWrite": ir.BoolAttr.get(False),
            "localityHint": self.attribute("i32", 4 - level),
            "isDataCache": ir.BoolAttr.get(True),
        }
        operands = [whole.value, address.value]
        ir.Operation.create("memref.prefetch", [], operands, hints, ip=address.scope.point)

    def at_top(self) -> ir.InsertionPoint:
        """Gives the place in front of all loops."""
        return self._scopes[0].point

    def attribute(self, element: str, value: float) -> ir.Attribute:
        """Gives a number as an attribute."""
        if is_float(element):
            return ir.FloatAttr.get(self.type(element), float(value))
        top = 1 << (bits(element) - 1)
        return ir.IntegerAttr.get(self.type(element), (int(value) + top) % (2 * top) - top)

    def constant(self, element: str, value: float | Sequence[float]) -> SsaValue:
        """Creates a scalar or a vector constant."""
        if not isinstance(value, Sequence):
            return self.op(
                "arith.constant", [], element, 0, {"value": self.attribute(element, value)}
            )
        items = [self.attribute(element, each) for each in value]
        dense = ir.DenseElementsAttr.get(items, self.type(element, len(items)))
        return self.op("arith.constant", [], element, len(items), {"value": dense})

    @contextmanager
    def loop(
        self, start: SsaValue, stop: SsaValue, step: SsaValue, carried: list[SsaValue]
    ) -> Iterator[SsaValue]:
        """Opens a loop and gives its index.

        ``carried`` holds the first values on entry, the current ones inside, where the body
        replaces them by the next ones, and the last ones afterwards.
        """
        outer, inits = self._scopes[-1], list(carried)
        made = scf.ForOp(
            start.value, stop.value, step.value, [c.value for c in inits], ip=outer.point
        )
        with self._inside(made, made.body) as scope:
            carried[:] = _like(inits, made.inner_iter_args, scope)
            yield SsaValue(made.induction_variable, "index", 0, scope)
            scf.YieldOp([each.value for each in carried], ip=scope.point)
        carried[:] = _like(inits, made.results, outer)

    @contextmanager
    def when(self, condition: SsaValue) -> Iterator[None]:
        """Opens a branch."""
        made = scf.IfOp(condition.value, ip=self._scopes[-1].point)
        with self._inside(made, made.then_block) as scope:
            yield
            scf.YieldOp([], ip=scope.point)

    @contextmanager
    def workgroups(self, count: SsaValue | int) -> Iterator[SsaValue]:
        """Opens the loop that the runtime shares among threads, and gives its index.

        Inside a workgroup, that is a plain loop.
        """
        if self._scopes[1:]:
            stop = count if isinstance(count, SsaValue) else self.constant("index", count)
            with self.loop(self.constant("index", 0), stop, self.constant("index", 1), []) as at:
                yield at
            return
        mapping = ir.ArrayAttr.get([ir.Attribute.parse("#iree_codegen.workgroup_mapping<x>")])
        limit = count.value if isinstance(count, SsaValue) else count
        made = scf.ForallOp([0], [limit], [1], mapping=mapping, ip=self._scopes[-1].point)
        with self._inside(made, made.body) as scope:
            yield SsaValue(made.induction_variables[0], "index", 0, scope)
            scf.InParallelOp(ip=scope.point)

    @contextmanager
    def _inside(self, made: ir.OpView, body: ir.Block) -> Iterator[Scope]:
        outer, scope = self._scopes[-1], Scope(len(self._scopes), ir.InsertionPoint(body))
        resume, outer.point = outer.point, ir.InsertionPoint(made)
        self._scopes.append(scope)
        self._epoch += 1
        yield scope
        self._epoch += 1
        self._scopes.pop().open = False
        outer.point = resume


def _like(models: Sequence[SsaValue], values: Sequence[ir.Value], scope: Scope) -> list[SsaValue]:
    return [SsaValue(v, m.element, m.width, scope) for m, v in zip(models, values, strict=True)]
