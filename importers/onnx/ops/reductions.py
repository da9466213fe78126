"""Reductions, running sums and softmaxes."""

from collections.abc import Callable, Sequence

from importers.onnx.definitions import axes_of, axis_of, op
from importers.tensors import functions as f
from importers.tensors.arithmetic import (
    astype,
    below_peak,
    elementwise,
    reduce_axes,
    softmax,
    without,
)
from importers.tensors.movement import flip, narrow, pad_axis, reshape, with_axis
from importers.tensors.nests import MAX, MIN, PEAK, PRODUCT, SUM, Fold, generate, reduce
from importers.tensors.ordering import scan
from importers.tensors.scalars import F64, Scalar, is_float, scalar, where
from importers.tensors.values import Tensor, volume

_Reduction = Callable[[Tensor, Sequence[int]], Tensor]


def mean(x: Tensor, axes: Sequence[int], term: Callable[[Scalar], Scalar] = lambda x: x) -> Tensor:
    """The axes stay, with a size of 1."""
    count = scalar(volume([x.shape[axis] for axis in axes])).to(x.dtype)
    return elementwise(lambda total: total / count, reduce_axes(SUM, x, axes, term, keep=True))


def _log_sum_exp(x: Tensor, axes: Sequence[int]) -> Tensor:
    peak = elementwise(lambda m: where(f.is_finite(m), m, 0), reduce_axes(PEAK, x, axes, keep=True))
    total = reduce_axes(SUM, elementwise(lambda a, m: f.exp(a - m), x, peak), axes, keep=True)
    return elementwise(lambda s, m: f.log(s) + m, total, peak)


def _plain(fold: Fold, term: Callable[[Scalar], Scalar] = lambda x: x) -> _Reduction:
    return lambda x, axes: reduce_axes(fold, x, axes, term)


def _in_floats(reduction: _Reduction, last: Callable[[Scalar], Scalar] = lambda x: x) -> _Reduction:
    def reduced(x: Tensor, axes: Sequence[int]) -> Tensor:
        real = x if is_float(x.dtype) else astype(x, F64)
        return elementwise(lambda total: last(total).to(x.dtype), reduction(real, axes))

    return reduced


def _over_axes(reduction: _Reduction) -> Callable[..., Tensor]:
    def definition(
        x: Tensor, axes: Tensor | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        chosen = sorted(set(axes_of(axes, x.rank))) if axes and volume(axes.shape) != 0 else []
        chosen = chosen or ([] if noop_with_empty_axes else list(range(x.rank)))
        return reshape(reduction(x, chosen), without(x.shape, chosen, *[1] * bool(keepdims)))

    return definition


for _name, _reduction in {
    "L1": _plain(SUM, abs),
    "L2": _in_floats(_plain(SUM, lambda x: x * x), f.sqrt),
    "LogSum": _in_floats(_plain(SUM), f.log),
    "LogSumExp": _in_floats(_log_sum_exp),
    "Max": _plain(MAX),
    "Mean": mean,
    "Min": _plain(MIN),
    "Prod": _plain(PRODUCT),
    "Sum": _plain(SUM),
    "SumSquare": _plain(SUM, lambda x: x * x),
}.items():
    op(f"Reduce{_name}")(_over_axes(_reduction))


def place_of(fold: Fold, x: Tensor, axis: int, *, is_last: bool = False) -> Tensor:
    """Gives the index of the extreme element, without its axis. NaN is the most extreme."""
    best = reduce_axes(fold, x, [axis])

    def candidate(at: Sequence[Scalar | int], k: Sequence[Scalar | int]) -> Scalar:
        value = x[(*at[:axis], *k, *at[axis:])]
        is_best = value.equals(best[at]) | (value.differs(value) if is_float(x.dtype) else False)
        return where(is_best, scalar(k[0]).stored, 0 if is_last else x.shape[axis])

    return reduce(MAX if is_last else MIN, best.shape, [x.shape[axis]], candidate)


def _arg(fold: Fold) -> Callable[..., Tensor]:
    def definition(
        x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
    ) -> Tensor:
        axis = axis_of(axis, x.rank)
        found = place_of(fold, x, axis, is_last=bool(select_last_index))
        return reshape(found, with_axis(x.shape, axis, 1)) if keepdims else found

    return definition


op("ArgMax")(_arg(MAX))
op("ArgMin")(_arg(MIN))


def _running(fold: Fold) -> Callable[..., Tensor]:
    def definition(x: Tensor, axis: Tensor, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        [along] = axes_of(axis, x.rank)
        terms = flip(x, along) if reverse else x
        if exclusive:
            terms = narrow(
                pad_axis(terms, along, 1, 0, fold.start(x.dtype)), along, 0, x.shape[along]
            )
        totals = scan(fold, terms, along)
        return flip(totals, along) if reverse else totals

    return definition


op("CumSum")(_running(SUM))
op("CumProd")(_running(PRODUCT))


def softmax_axes(x: Tensor, axis: int | None, version: int) -> range:
    """Before opset 13, a row is all that lies from the axis on."""
    first = axis_of((1 if version < 13 else -1) if axis is None else axis, x.rank)
    return range(first, x.rank if version < 13 else first + 1)


@op("Softmax")
def softmax_op(x: Tensor, *, axis: int | None = None, version: int) -> Tensor:
    return softmax(x, softmax_axes(x, axis, version))


@op("LogSoftmax")
def log_softmax(x: Tensor, *, axis: int | None = None, version: int) -> Tensor:
    axes = softmax_axes(x, axis, version)
    shifted = below_peak(x, axes)
    logs = elementwise(f.log, reduce_axes(SUM, shifted, axes, f.exp, keep=True))
    return elementwise(Scalar.__sub__, shifted, logs)


@op("Hardmax")
def hardmax(x: Tensor, *, axis: int | None = None, version: int) -> Tensor:
    axes = softmax_axes(x, axis, version)
    first, length = axes.start, volume(x.shape[axes.start : axes.stop])
    rows = reshape(x, (*x.shape[:first], length, *x.shape[axes.stop :]))
    best = place_of(MAX, rows, first)
    marks = generate(
        rows.shape, lambda at: best[with_axis(at, first)].equals(at[first]).to(x.dtype)
    )
    return reshape(marks, x.shape)
