"""Builds small dispatch graphs by hand."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from dispatch_ir import graph
from dispatch_ir.reference import Expected, expect
from dispatch_ir.reference.comparison import mismatch
from dispatch_ir.sample import Array, Sample

_ELEMENTS = {np.dtype(bool): "i1", np.dtype(ml_dtypes.bfloat16): "bf16"}


def element_of(array: Array) -> str:
    return _ELEMENTS.get(array.dtype, f"{array.dtype.kind}{8 * array.itemsize}")


def whole(shape: graph.Shape) -> graph.Window:
    return graph.Window((0,) * len(shape), shape, (1,) * len(shape))


def op(name: str, *operands: graph.Scalar, to: str = "", predicate: str = "") -> graph.Apply:
    """Applies an op, of ``arith`` unless it names a dialect, whose type is its last operand's."""
    element = "i1" if predicate else to or operands[-1].element
    full_name = name if "." in name else f"arith.{name}"
    return graph.Apply(element, full_name, operands, predicate or None)


def fill(shape: graph.Shape, element: str, value: float = 0) -> graph.Splat:
    return graph.Splat(shape, element, graph.Number(element, value))


def multiply_add(a: graph.Scalar, b: graph.Scalar, total: graph.Scalar) -> graph.Apply:
    return op("addf", total, op("mulf", a, b))


def generic(
    maps: str,
    extents: dict[str, int],
    inputs: list[graph.Tensor],
    outputs: list[graph.Tensor],
    body: Callable[..., graph.Scalar | tuple[graph.Scalar, ...]],
) -> list[graph.Tensor]:
    """Builds a structured op from maps such as ``"i+i+k, k, i"``, one for each operand."""
    accesses = [
        graph.Access(
            tensor, tuple(graph.Subscript(tuple(map(a.count, extents))) for a in m.split())
        )
        for tensor, m in zip(inputs + outputs, maps.split(","), strict=True)
    ]
    yields = body(*(graph.Argument(each.tensor.element, n) for n, each in enumerate(accesses)))
    nest = graph.Structured(
        "linalg.generic",
        tuple(extents.values()),
        tuple(n for n, loop in enumerate(extents) if loop not in maps.split(",")[-1]),
        tuple(accesses[: len(inputs)]),
        tuple(accesses[len(inputs) :]),
        yields if isinstance(yields, tuple) else (yields,),
    )
    return [graph.Result(each.shape, each.element, nest, n) for n, each in enumerate(outputs)]


def elementwise(body: Callable[..., graph.Scalar], *inputs: graph.Tensor) -> list[graph.Tensor]:
    """Maps a body over vectors."""
    result = body(*(graph.Argument(each.element, n) for n, each in enumerate(inputs)))
    output = graph.Empty(inputs[0].shape, result.element)
    maps = ",".join("i" * (len(inputs) + 1))
    return generic(maps, {"i": output.shape[0]}, list(inputs), [output], lambda *_: result)


def expect_of(build: Callable[..., list[graph.Tensor]], *arrays: Array) -> tuple[Expected, ...]:
    """Runs the reference on a dispatch that loads the arrays and stores what ``build`` makes."""
    loads = [graph.Load(a.shape, element_of(a), n, whole(a.shape)) for n, a in enumerate(arrays)]
    results = build(*loads)
    bindings = [graph.Binding(each.shape, each.element, "readonly") for each in loads]
    bindings += [graph.Binding(each.shape, each.element, "writeonly") for each in results]
    stores = [graph.TensorStore(r, len(loads) + n, whole(r.shape)) for n, r in enumerate(results)]
    dispatch = graph.Dispatch("", tuple(bindings), (), tuple(stores), None)
    return expect(dispatch, Sample((), (*arrays, *[None] * len(results))))


def expect_matmul(a: Array, b: Array) -> tuple[Expected, ...]:
    extents = {"m": a.shape[0], "n": b.shape[1], "k": a.shape[1]}
    zero = fill((a.shape[0], b.shape[1]), element_of(a))
    return expect_of(
        lambda *loads: generic("m k, k n, m n", extents, list(loads), [zero], multiply_add), a, b
    )


def accepts(expected: tuple[Expected, ...], *outputs: object) -> bool:
    return mismatch(expected, [np.asarray(each) for each in outputs]) is None
