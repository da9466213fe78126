"""The memrefs behind a nest's buffers."""

from collections.abc import Sequence

from iree.compiler import ir
from iree.compiler.dialects import arith, memref

from search_spaces.elements import byte_size
from search_spaces.knobs import round_up
from search_spaces.nests.memory import Buffer
from search_spaces.nests.sizes import CACHE_LINE, uses_worker_memory
from search_spaces.target import Target
from strategies.kernels.builder import Builder, Code
from strategies.kernels.scratch import Scratch


class Buffers:
    """Makes each buffer when it is first used."""

    def __init__(self, builder: Builder, bindings: Sequence[ir.Value], target: Target) -> None:
        self.scratch = Scratch(target)
        self._b, self._bindings, self._target = builder, bindings, target
        self._made: dict[Buffer, tuple[Code, Code | None]] = {}

    def __getitem__(self, buffer: Buffer) -> tuple[Code, Code | None]:
        """Gives the memref, and the element of it at which the buffer starts if that is not 0."""
        if buffer not in self._made:
            with self._b.at_top():
                whole, start = self._make(buffer)
            self._made[buffer] = self._b.given(whole, buffer.element), start
        return self._made[buffer]

    def _make(self, buffer: Buffer) -> tuple[ir.Value, Code | None]:
        if buffer.binding is not None:
            return self._bindings[buffer.binding], None
        if buffer.table is not None:
            return self._table(buffer.element, buffer.table), None
        if uses_worker_memory(self._target):
            return self._in_worker_memory(buffer.element, buffer.size or 0)
        kind = ir.MemRefType.get([buffer.size or 0], self._b.type(buffer.element))
        return self.scratch.reserve(kind, buffer.element), None

    def _table(self, element: str, values: Sequence[float]) -> ir.Value:
        shape, scalar = [len(values)], self._b.type(element)
        items = [self._b.attribute(element, each) for each in values]
        dense = ir.DenseElementsAttr.get(items, ir.RankedTensorType.get(shape, scalar))
        return ir.Operation.create(
            "bufferization.to_buffer",
            [ir.MemRefType.get(shape, scalar)],
            [arith.ConstantOp(dense.type, dense).result],
            {"read_only": ir.UnitAttr.get()},
        ).result

    def _in_worker_memory(self, element: str, size: int) -> tuple[ir.Value, Code]:
        """Starts on a cache line: the runtime aligns local memory to 16 bytes only."""
        b, line = self._b, CACHE_LINE // byte_size(element)
        local = ir.Attribute.parse("#iree_codegen.workgroup_local")
        kind = ir.MemRefType.get([round_up(size, line) + line], b.type(element), memory_space=local)
        whole = memref.AllocOp(kind, [], []).result
        start = b.given(memref.ExtractAlignedPointerAsIndexOp(whole).result, "index")
        for name, number in (
            ("muli", -1),
            ("andi", CACHE_LINE - 1),
            ("divui", byte_size(element)),
        ):
            start = b.op(f"arith.{name}", [start, b.constant("index", number)], "index")
        return whole, start
