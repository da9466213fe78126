"""Finds a home for a kernel's packed tiles that the runtime has no setting for.

``local-task`` gives a worker as much local memory as it finds L2 cache, which may be none, and a
stack of 128 KiB. So little goes on the stack, and more in a pool of slots in the executable's own
zeroed data. A workgroup holds one slot while it runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from iree.compiler import ir
from iree.compiler.dialects import arith, memref, scf

from dispatch_ir.elements import byte_size, round_up
from dispatch_ir.loop_nest.memory import Buffer
from dispatch_ir.problem import RefusedError
from dispatch_ir.target import Target
from search_spaces.kernel import CACHE_LINE, STACK_BYTES, scratch_capacity, uses_worker_memory
from strategies.emit.builder import Builder, SsaValue
from strategies.script.pointers import memref_at, pointer_type

_MOST_DEFAULT_WORKERS = 64
_SMALL_CORE_WORKERS = 8
"""For emulated targets that name no CPU: without virtual memory, idle slots are not free."""
_WORKER_STACK_BITS = 17


@dataclass(frozen=True)
class Pool:
    """Slots that each start with a lock, on a cache line of its own.

    A target has only two sizes of slot, so that the linker makes one pool of those of each size.
    """

    slots: int
    slot_bytes: int

    @classmethod
    def of(cls, target: Target, needed: int = 0) -> "Pool":
        """Has an odd number of slots, so that stacks a power of two apart start at other ones."""
        is_small = target.is_counted and target.cpu.startswith("generic")
        workers = _SMALL_CORE_WORKERS if is_small else _MOST_DEFAULT_WORKERS
        capacity = scratch_capacity(target, is_wide=needed > scratch_capacity(target))
        if needed > capacity:
            raise RefusedError(f"the kernel needs {needed} bytes of scratch space, of {capacity}")
        slot_bytes = CACHE_LINE + round_up(capacity, CACHE_LINE)
        return cls(max(workers, 2 * target.threads) + 1, slot_bytes)

    @property
    def size(self) -> int:
        """In bytes."""
        return self.slots * self.slot_bytes

    @property
    def symbol(self) -> str:
        """Its name in the executable."""
        return f"tuner_scratch_{self.slots}x{self.slot_bytes}"


class Scratch:
    """Hands out stand-ins for buffers, and places them when all are known."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._wanted: list[tuple[ir.Operation, int]] = []

    def reserve(self, kind: ir.MemRefType, element: str) -> ir.Value:
        """Gives a buffer that starts on a cache line. Call it in front of all loops."""
        stand_in = ir.Operation.create("builtin.unrealized_conversion_cast", [kind])
        self._wanted.append((stand_in, round_up(kind.shape[0] * byte_size(element), CACHE_LINE)))
        return stand_in.result

    def place(self) -> Pool | None:
        """Ends the kernel, and gives the pool that it needs, if any."""
        total = sum(size for _, size in self._wanted)
        if total <= STACK_BYTES:
            for stand_in, _ in self._wanted:
                with ir.InsertionPoint(stand_in):
                    kind = stand_in.result.type
                    _replace(stand_in, memref.alloca(kind, [], [], alignment=CACHE_LINE))
            return None
        pool = Pool.of(self._target, total)
        self._place_in(pool)
        return pool

    def _place_in(self, pool: Pool) -> None:
        with ir.InsertionPoint(self._wanted[0][0]):
            whole = _as_memref(pool)
            slot = _claim(pool, whole)
        offset = CACHE_LINE
        for stand_in, size in self._wanted:
            with ir.InsertionPoint(stand_in):
                start = arith.addi(slot, _index(offset))
                _replace(stand_in, memref.view(stand_in.result.type, whole, start, []))
            offset += size
        _exchange(whole, slot, 0)


def _claim(pool: Pool, whole: ir.Value) -> ir.Value:
    """Locks a slot, and gives its offset. With all slots taken, it waits for a workgroup to end.

    The search starts from the address of the stack, so a thread finds its last slot in its cache.
    """
    index = ir.IndexType.get()
    local = memref.alloca(ir.MemRefType.get([1], ir.IntegerType.get_signless(8)), [], [])
    address = memref.extract_aligned_pointer_as_index(local)
    search = scf.WhileOp([index, index], [arith.shrui(address, _index(_WORKER_STACK_BITS))])
    with ir.InsertionPoint(test := search.before.blocks.append(index)):
        number = arith.remui(test.arguments[0], _index(pool.slots))
        slot = arith.muli(number, _index(pool.slot_bytes))
        was_locked = arith.trunci(ir.IntegerType.get_signless(1), _exchange(whole, slot, 1))
        scf.ConditionOp(was_locked, [number, slot])
    with ir.InsertionPoint(step := search.after.blocks.append(index, index)):
        scf.YieldOp([arith.addi(step.arguments[0], _index(1))])
    return search.results[1]


def _exchange(whole: ir.Value, slot: ir.Value, state: int) -> ir.Value:
    """Sets a slot's lock and gives its last state, ordering the accesses on both sides of it."""
    word = ir.IntegerType.get_signless(32)
    lock = memref.view(ir.MemRefType.get([1], word), whole, slot, [])
    new = arith.constant(word, state)
    return memref.atomic_rmw(arith.AtomicRMWKind.assign, new, lock, [_index(0)])


def _as_memref(pool: Pool) -> ir.Value:
    """Describes LLVM's global as a memref, since a spec cannot import a ``memref.global``."""
    name = {"global_name": ir.FlatSymbolRefAttr.get(pool.symbol)}
    pointer = ir.Operation.create("llvm.mlir.addressof", [pointer_type()], [], name).result
    size = arith.constant(ir.IntegerType.get_signless(64), pool.size)
    return memref_at(pointer, size, ir.MemRefType.get([pool.size], ir.IntegerType.get_signless(8)))


def _index(value: int) -> ir.Value:
    return arith.constant(ir.IndexType.get(), value)


def _replace(stand_in: ir.Operation, buffer: ir.Value) -> None:
    stand_in.result.replace_all_uses_with(buffer)
    stand_in.erase()


class Buffers:
    """Makes each buffer when it is first used."""

    def __init__(self, builder: Builder, bindings: Sequence[ir.Value], target: Target) -> None:
        self.scratch = Scratch(target)
        self._b, self._bindings, self._target = builder, bindings, target
        self._made: dict[Buffer, tuple[SsaValue, SsaValue | None]] = {}

    def __getitem__(self, buffer: Buffer) -> tuple[SsaValue, SsaValue | None]:
        """Gives the memref, and the element of it at which the buffer starts if that is not 0."""
        if buffer not in self._made:
            with self._b.at_top():
                whole, start = self._make(buffer)
            self._made[buffer] = self._b.given(whole, buffer.element), start
        return self._made[buffer]

    def _make(self, buffer: Buffer) -> tuple[ir.Value, SsaValue | None]:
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

    def _in_worker_memory(self, element: str, size: int) -> tuple[ir.Value, SsaValue]:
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
