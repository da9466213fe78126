"""Builds the small programs that no example provides: chains, and probes of arithmetic peaks."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

from iree.compiler import ir
from iree.compiler.dialects import arith, func, linalg, tensor

from benchmarks.catalog import FUNCTION
from search_spaces.nests.isa import Instruction
from search_spaces.target import Target
from strategies.kernels.builder import Builder, Code
from strategies.kernels.intrinsics import multiply_add
from strategies.kernels.shuffles import broadcast

_CHAINS = 12
"""Independent accumulators: enough to hide the latency, and few enough for 16 registers."""
_ROWS = 8
_STEPS = 200_000
PROBE_INSTRUCTIONS = _CHAINS * _STEPS

_Step = Callable[[Builder, Code, Code], Code]


def layers(count: int) -> str:
    """Gives a chain of small matmuls, each with another factor and, up to 646, another shape."""
    widths = [27 + n // 2 % 17 if n % 2 else 8 + n // 2 % 19 for n in range(count + 1)]
    with _module() as module:
        f32 = ir.F32Type.get()

        def splat(like: ir.Value, value: float) -> ir.Value:
            values = ir.DenseElementsAttr.get_splat(like.type, ir.FloatAttr.get(f32, value))
            return arith.constant(like.type, values)

        def chain(state: ir.Value, *weights: ir.Value) -> ir.Value:
            for layer, (matrix, width) in enumerate(zip(weights, widths[1:], strict=True)):
                empty = tensor.empty([_ROWS, width], f32)
                zeros = linalg.fill(arith.constant(f32, 0.0), outs=[empty])
                product = linalg.matmul(state, matrix, outs=[zeros])
                scaled = arith.mulf(product, splat(product, (1 + layer / count) / 32))
                state = arith.addf(scaled, splat(product, 1.0))
            return state

        _define(chain, [ir.RankedTensorType.get(each, f32) for each in pairwise([_ROWS, *widths])])
        return str(module)


def fma_probe(lanes: int) -> str:
    """Gives a program of ``PROBE_INSTRUCTIONS`` vector multiply-adds that takes one ``f32``."""

    def step(b: Builder, so_far: Code, given: Code) -> Code:
        return b.op("math.fma", [given, given, so_far], "f32", lanes)

    return _probe("f32", lanes, step)


def dot_probe(lanes: int, instruction: Instruction, target: Target) -> str:
    """Gives a program of ``PROBE_INSTRUCTIONS`` widening dot products that takes one ``i32``."""

    def step(b: Builder, so_far: Code, given: Code) -> Code:
        # The accumulator is a factor too, or the product would be hoisted out of the loop.
        left, right = (
            b.op("vector.bitcast", [each], instruction.element, lanes * instruction.group)
            for each in (so_far, given)
        )
        return multiply_add(b, instruction, target, so_far, left, right)

    return _probe("i32", lanes, step)


def _probe(element: str, lanes: int, step: _Step) -> str:
    """Hides the loop in the body of an op with one element, which IREE leaves as it is."""
    with _module() as module:
        scalar = ir.Type.parse(element)

        def spin(seed: ir.Value) -> ir.Value:
            maps, result = [ir.AffineMap.get_identity(1)] * 2, tensor.empty([1], scalar)
            op = linalg.GenericOp([result.type], [seed], [result], maps, _one_parallel_loop())
            body = op.regions[0].blocks.append(scalar, scalar)
            with ir.InsertionPoint(body):
                b = Builder()
                linalg.yield_([_chains(b, b.given(body.arguments[0], element), lanes, step).value])
            return op.result

        _define(spin, [ir.RankedTensorType.get([1], scalar)])
        return str(module)


def _chains(b: Builder, seed: Code, lanes: int, step: _Step) -> Code:
    element = seed.element
    add = "arith.addf" if element == "f32" else "arith.addi"
    given = broadcast(b, seed, lanes)
    starts = (b.constant(element, range(at, at + lanes)) for at in range(_CHAINS))
    carried = [b.op(add, [given, start], element, lanes) for start in starts]
    with b.loop(
        b.constant("index", 0), b.constant("index", _STEPS), b.constant("index", 1), carried
    ):
        carried[:] = [step(b, each, given) for each in carried]
    total = carried[0]
    for each in carried[1:]:
        total = b.op(add, [total, each], element, lanes)
    kind = {"kind": ir.Attribute.parse("#vector.kind<add>")}
    return b.op("vector.reduction", [total], element, 0, kind)


def _one_parallel_loop() -> ir.Attribute:
    return ir.ArrayAttr.get([ir.Attribute.parse("#linalg.iterator_type<parallel>")])


def _define(body: Callable[..., ir.Value], parameters: Sequence[ir.Type]) -> None:
    func.FuncOp.from_py_func(*parameters, name=FUNCTION)(body)


@contextmanager
def _module() -> Iterator[ir.Module]:
    with ir.Context(), ir.Location.unknown():
        module = ir.Module.create()
        with ir.InsertionPoint(module.body):
            yield module
