"""Dispatches with loops of their own, for ops whose steps are too short to be dispatches.

Their vectors have no target's width. LLVM cuts them into as many registers as it takes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from iree.compiler import ir

from importers.tensors.emission import (
    builder,
    create,
    element_type,
    spread,
    static_sizes,
    tensor_type,
)
from importers.tensors.scalars import BOOL, DType, Operand, Scalar, Size, scalar, subscript
from importers.tensors.values import Computed, Point, Shape, Tensor, shape_of

State = Sequence[Scalar]


@dataclass(eq=False)
class Memory:
    """A tensor inside a routine. A vector lies along its last axis, and must lie within it."""

    shape: Shape
    dtype: DType
    value: ir.Value

    def load(self, at: Point, lanes: int = 0) -> Scalar:
        b, kind = builder(), element_type(self.dtype)
        if not lanes:
            op = create("tensor.extract", [kind], self.value, list(map(b.index, at)))
        else:
            unused, vector = b.value(scalar(0, self.dtype).expr), ir.VectorType.get([lanes], kind)
            op = self._transfer("read", vector, self.value, list(map(b.index, at)), unused)
        return b.given(op.result, self.dtype)

    def store(self, at: Point, element: Operand, lanes: int = 0) -> None:
        b = builder()
        value, point = b.value(scalar(element, self.dtype).plain), list(map(b.index, at))
        if not lanes:
            self.value = create("tensor.insert", [self.value.type], value, self.value, point).result
        else:
            vector = spread(value, lanes)
            self.value = self._transfer("write", self.value.type, vector, self.value, point).result

    def _transfer(
        self, way: str, kind: ir.Type, *operands: ir.Value | list[ir.Value]
    ) -> ir.Operation:
        return create(
            f"vector.transfer_{way}",
            [kind],
            *operands,
            [],
            operandSegmentSizes=None,
            permutation_map=ir.AffineMapAttr.get(
                ir.AffineMap.get_minor_identity(len(self.shape), 1)
            ),
            in_bounds=ir.ArrayAttr.get([ir.BoolAttr.get(True)]),
        )


@dataclass(frozen=True)
class Routine:
    """What the body of a routine has.

    Attributes:
        group: Which of the workgroups runs it.
    """

    group: Scalar
    inputs: Sequence[Memory]
    outputs: Sequence[Memory]

    def repeat(
        self, count: Size, body: Callable[[Scalar, State], State | None], state: State = ()
    ) -> State:
        """Gives the last state of a loop."""
        b = builder()
        first = self._carried(state)
        bounds = list(map(b.index, (0, count, 1)))
        op = create("scf.for", [each.type for each in first], bounds, first, regions=1)
        block = op.regions[0].blocks.append(ir.IndexType.get(), *(each.type for each in first))
        with b.inside(block):
            step, *arguments = block.arguments
            new = body(b.given(step), self._resumed(arguments, state)) or ()
            create("scf.yield", [], self._carried(new))
        return self._resumed(list(op.results), state)

    def repeat_while(
        self, test: Callable[[State], Scalar], body: Callable[[State], State], state: State
    ) -> State:
        b = builder()
        first = self._carried(state)
        kinds = [each.type for each in first]
        op = create("scf.while", kinds, first, regions=2)
        before, after = (region.blocks.append(*kinds) for region in op.regions)
        with b.inside(before):
            holds = test(self._resumed(list(before.arguments), state)).to(BOOL)
            create("scf.condition", [], b.value(holds.expr), list(before.arguments))
        with b.inside(after):
            create(
                "scf.yield", [], self._carried(body(self._resumed(list(after.arguments), state)))
            )
        return self._resumed(list(op.results), state)

    def _carried(self, state: State) -> list[ir.Value]:
        return [*(builder().value(each.plain) for each in state), *(m.value for m in self.outputs)]

    def _resumed(self, values: Sequence[ir.Value], like: State) -> State:
        for memory, value in zip(self.outputs, values[len(like) :], strict=True):
            memory.value = value
        return [builder().given(value, x.dtype) for value, x in zip(values, like, strict=False)]


def vector(element: Operand, lanes: int) -> Scalar:
    """Gives a vector of equal elements."""
    value = scalar(element)
    return builder().given(spread(builder().value(value.plain), lanes), value.dtype)


def across(kind: str, lanes: Scalar) -> Scalar:
    """Reduces a vector, by one of MLIR's kinds such as ``minsi``."""
    b, combining = builder(), ir.Attribute.parse(f"#vector.kind<{kind}>")
    op = create(
        "vector.reduction", [element_type(lanes.dtype)], b.value(lanes.expr), kind=combining
    )
    return b.given(op.result, lanes.dtype)


def run_routine(
    name: str,
    inputs: Sequence[Tensor],
    outputs: Sequence[tuple[Sequence[Size], DType]],
    groups: Size,
    body: Callable[[Routine], None],
) -> list[Tensor]:
    """Calls a body once for each workgroup. It may use the sizes of its tensors, and no others."""
    b = builder()
    results = [Tensor(shape_of(sizes), dtype) for sizes, dtype in outputs]
    tensors = [*inputs, *results]
    symbols = list(
        dict.fromkeys(subscript(n) for x in tensors for n in x.shape if not isinstance(n, int))
    )
    variables = sorted({var for size in symbols for var in size.free}, key=lambda var: var.order)
    name = b.fresh(f"{name}_")
    with ir.InsertionPoint(b.module.body):
        block = _executable(name, inputs, len(variables), results)
    arguments = list(block.arguments)
    numbers = arguments[len(inputs) : len(inputs) + len(variables)]
    bindings = [*arguments[: len(inputs)], *arguments[len(inputs) + len(variables) :]]
    with b.inside(block, dict(zip(variables, numbers, strict=True)), isolated=True):
        wholes = list(map(_whole, bindings, tensors))
        memories = [
            Memory(
                x.shape, x.dtype, _access("load", [tensor_type(x.shape, x.dtype)], x, whole).result
            )
            for x, whole in zip(tensors, wholes, strict=True)
        ]
        zero = ir.IntegerAttr.get(ir.IndexType.get(), 0)
        group = create("flow.dispatch.workgroup.id", [ir.IndexType.get()], dimension=zero)
        body(Routine(b.given(group.result), memories[: len(inputs)], memories[len(inputs) :]))
        for x, whole, memory in list(zip(tensors, wholes, memories, strict=True))[len(inputs) :]:
            _access("store", [], x, memory.value, whole)
        create("func.return")
    call = create(
        "flow.dispatch",
        [tensor_type(x.shape, x.dtype) for x in results],
        b.index(groups),
        [*map(b.tensor, inputs), *map(b.value, variables)],
        *([value for x in side for value in b.dynamic(x.shape)] for side in (inputs, results)),
        operandSegmentSizes=None,
        entry_points=ir.ArrayAttr.get([ir.SymbolRefAttr.get([name, name])]),
    )
    return [
        Computed(x.shape, x.dtype, v, b.depth) for x, v in zip(results, call.results, strict=True)
    ]


def _executable(
    name: str, inputs: Sequence[Tensor], numbers: int, results: Sequence[Tensor]
) -> ir.Block:
    """Gives the block of its one function."""
    symbol, index = ir.StringAttr.get(name), ir.IndexType.get()
    executable = create(
        "flow.executable", regions=1, sym_name=symbol, sym_visibility=ir.StringAttr.get("private")
    )
    with ir.InsertionPoint(executable.regions[0].blocks.append()):
        export = create(
            "flow.executable.export",
            regions=1,
            sym_name=symbol,
            function_ref=ir.FlatSymbolRefAttr.get(name),
        )
        with ir.InsertionPoint(count := export.regions[0].blocks.append(index)):
            one = create("arith.constant", [index], value=ir.IntegerAttr.get(index, 1)).result
            create("flow.return", [], count.arguments[0], one, one)
        inner = create("builtin.module", regions=1)
        create("flow.executable_end")
    kinds = [
        *(_binding("readonly", x) for x in inputs),
        *[index] * numbers,
        *(_binding("writeonly", x) for x in results),
    ]
    with ir.InsertionPoint(inner.regions[0].blocks.append()):
        signature = ir.TypeAttr.get(ir.FunctionType.get(kinds, []))
        function = create("func.func", regions=1, sym_name=symbol, function_type=signature)
    return function.regions[0].blocks.append(*kinds)


def _binding(access: str, x: Tensor) -> ir.Type:
    return ir.Type.parse(
        f"!iree_tensor_ext.dispatch.tensor<{access}:{tensor_type(x.shape, x.dtype)}>"
    )


def _whole(binding: ir.Value, x: Tensor) -> ir.Value:
    if not (sizes := builder().dynamic(x.shape)):
        return binding
    return create("flow.dispatch.tie_shape", [binding.type], binding, sizes).result


def _access(way: str, results: Sequence[ir.Type], x: Tensor, *operands: ir.Value) -> ir.Operation:
    sizes = builder().dynamic(x.shape)
    return create(
        f"iree_tensor_ext.dispatch.tensor.{way}",
        results,
        *operands,
        sizes,
        [],
        sizes,
        [],
        operandSegmentSizes=None,
        static_offsets=ir.DenseI64ArrayAttr.get([0] * x.rank),
        static_sizes=ir.DenseI64ArrayAttr.get(static_sizes(x.shape)),
        static_strides=ir.DenseI64ArrayAttr.get([1] * x.rank),
    )
