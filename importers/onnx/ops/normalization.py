"""Normalizations, whose variances are those of differences from the mean."""

from collections.abc import Sequence

from importers.onnx.definitions import MICROSOFT, axis_of, one_of, op
from importers.onnx.ops.reductions import mean
from importers.tensors import functions as f
from importers.tensors.arithmetic import along, astype, elementwise, reduce_axes, rounded, widened
from importers.tensors.movement import pad_axis, reshape, with_axis
from importers.tensors.nests import SUM, reduce
from importers.tensors.scalars import F32, Scalar, apply, where
from importers.tensors.values import Tensor


def _inverse_root(variance: Tensor, epsilon: float) -> Tensor:
    return elementwise(lambda v: apply("math.rsqrt", v + epsilon), variance)


def standardized(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor, Tensor]:
    """Also gives the mean, and the inverse of the deviation."""
    middle = mean(x, axes)
    centred = elementwise(Scalar.__sub__, x, middle)
    inverse = _inverse_root(mean(elementwise(lambda d: d * d, centred), axes), epsilon)
    return elementwise(Scalar.__mul__, centred, inverse), middle, inverse


def by_root_mean_square(x: Tensor, axes: Sequence[int], epsilon: float) -> tuple[Tensor, Tensor]:
    inverse = _inverse_root(mean(elementwise(lambda v: v * v, x), axes), epsilon)
    return elementwise(Scalar.__mul__, x, inverse), inverse


def scaled(x: Tensor, scale: Tensor, bias: Tensor | None = None) -> Tensor:
    product = elementwise(Scalar.__mul__, x, astype(scale, x.dtype))
    return product if bias is None else elementwise(Scalar.__add__, product, astype(bias, x.dtype))


@op("LayerNormalization", widens=False)
@op("LayerNormalization", domain=MICROSOFT, widens=False)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, ...]:
    one_of("the stash type", stash_type, 1)
    unit, *moments = standardized(widened(x), range(axis_of(axis, x.rank), x.rank), epsilon)
    return rounded(scaled(unit, scale, bias), x.dtype), *(astype(each, F32) for each in moments)


@op("RMSNormalization", "SimplifiedLayerNormalization", widens=False)
@op("SimplifiedLayerNormalization", domain=MICROSOFT, widens=False)
def rms_normalization(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> tuple[Tensor, ...]:
    one_of("the stash type", stash_type, 1)
    unit, inverse = by_root_mean_square(widened(x), range(axis_of(axis, x.rank), x.rank), epsilon)
    return rounded(scaled(unit, scale), scale.dtype), astype(inverse, F32)


@op("InstanceNormalization")
def instance_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5
) -> Tensor:
    unit, *_ = standardized(x, range(2, x.rank), epsilon)
    return scaled(unit, along(scale, 1, x.rank), along(bias, 1, x.rank))


@op("GroupNormalization")
def group_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    version: int,
) -> Tensor:
    """Before opset 21, a group has one scale."""
    groups = reshape(x, with_axis(x.shape, 1, num_groups, x.shape[1] // num_groups))
    unit, *_ = standardized(groups, range(2, groups.rank), epsilon)
    unit = unit if version < 21 else reshape(unit, x.shape)
    return reshape(scaled(unit, along(scale, 1, unit.rank), along(bias, 1, unit.rank)), x.shape)


@op("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    middle: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Tensor, ...]:
    def spread(vector: Tensor) -> Tensor:
        return along(astype(vector, x.dtype), min(1, x.rank - 1), x.rank)

    running = []
    if training_mode:
        axes = [0, *range(2, x.rank)]
        own = mean(x, axes)
        moments = own, mean(elementwise(lambda v, m: (v - m) * (v - m), x, own), axes)
        old, (middle, variance) = (middle, variance), (reshape(m, scale.shape) for m in moments)
        running = [
            elementwise(lambda a, b: a * momentum + b * (1 - momentum), *pair)
            for pair in zip(old, (middle, variance), strict=True)
        ]
    factor = elementwise(lambda s, v: s / f.sqrt(v + epsilon), spread(scale), spread(variance))
    return scaled(elementwise(Scalar.__sub__, x, spread(middle)), factor, spread(bias)), *running


@op("MeanVarianceNormalization")
def mean_variance_normalization(
    x: Tensor, *, axes: Sequence[int] = (0, 2, 3), epsilon: float = 1e-9
) -> Tensor:
    chosen = [axis_of(axis, x.rank) for axis in axes]
    centred = elementwise(Scalar.__sub__, x, mean(x, chosen))
    return elementwise(
        lambda d, v: d / (f.sqrt(v) + epsilon), centred, mean(centred, chosen, lambda d: d * d)
    )


@op("LpNormalization")
def lp_normalization(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    one_of("the order", p, 1, 2)
    total = reduce_axes(SUM, x, [axis_of(axis, x.rank)], lambda v: f.power(abs(v), p), keep=True)
    norm = elementwise(lambda t: f.sqrt(t) if p == 2 else t, total)
    return elementwise(lambda v, n: where(n.equals(0), 0, v / n), x, norm)


@op("LRN")
def local_response_normalization(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = pad_axis(elementwise(lambda v: v * v, x), 1, (size - 1) // 2, size // 2)
    near = reduce(SUM, x.shape, [size], lambda at, k: squares[with_axis(at, 1, at[1] + k[0])])
    return elementwise(lambda v, s: v * f.power(s * (alpha / size) + bias, -beta), x, near)
