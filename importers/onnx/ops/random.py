"""Random ops. Each number is a hash of its op, its place, and how many calls came before."""

import math
from collections.abc import Sequence

from importers.onnx.definitions import dtype_of, op
from importers.onnx.graphs import Scope
from importers.tensors import functions as f
from importers.tensors.arithmetic import astype, elementwise, softmax
from importers.tensors.emission import builder
from importers.tensors.movement import flattened
from importers.tensors.nests import SUM, full, generate, reduce
from importers.tensors.ordering import scan
from importers.tensors.scalars import F32, I32, I64, U64, Scalar, Size, minimum, scalar, where
from importers.tensors.values import Point, Tensor

_GOLDEN = 0x9E3779B97F4A7C15
_BITS = 24


def _mixed(word: Scalar) -> Scalar:
    """The output function of SplitMix64."""
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9
    word = (word ^ word >> 27) * 0x94D049BB133111EB
    return word ^ word >> 31


def noise(
    shape: Sequence[Size], keys: Sequence[Scalar | int], *, is_normal: bool, start: int = 0
) -> Tensor:
    """Gives a part of a stream of standard normal numbers, or of uniform ones below 1."""
    stream = scalar(0, U64)
    for key in keys:
        stream = _mixed(stream + (scalar(key).stored.to(U64) + 1) * _GOLDEN)

    def element(at: Point) -> Scalar:
        word = _mixed(scalar(flattened(at, shape) + start + 1).stored.to(U64) * _GOLDEN + stream)
        first, second = (
            (word >> shift & (1 << _BITS) - 1).to(I32).to(F32) * 2.0**-_BITS for shift in (40, 8)
        )
        return f.sqrt(f.log(1 - first) * -2) * f.cos(second * math.tau) if is_normal else first

    return generate(shape, element)


def keys_of(number: int, seed: float | None) -> list[int]:
    """Tells one random op of a model from the others."""
    return [number, 0 if seed is None else hash(seed)]


def _drawn(
    scope: Scope, shape: Sequence[Size], seed: float | None, *, is_normal: bool = False
) -> Tensor:
    number = scope.draws.get(scope.node, len(scope.draws))  # type: ignore[arg-type]
    return noise(
        shape, [*keys_of(number, seed), builder().calls(), *scope.steps], is_normal=is_normal
    )


@op("RandomNormal", widens=False)
def random_normal(
    *,
    shape: Sequence[Size],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    scope: Scope,
) -> Tensor:
    return elementwise(
        lambda x: (x * scale + mean).to(dtype_of(dtype)), _drawn(scope, shape, seed, is_normal=True)
    )


@op("RandomUniform", widens=False)
def random_uniform(
    *,
    shape: Sequence[Size],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    scope: Scope,
) -> Tensor:
    return elementwise(
        lambda x: (x * (high - low) + low).to(dtype_of(dtype)), _drawn(scope, shape, seed)
    )


@op("RandomNormalLike", widens=False)
def random_normal_like(
    x: Tensor,
    *,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    scope: Scope,
) -> Tensor:
    drawn = random_normal(shape=x.shape, mean=mean, scale=scale, seed=seed, scope=scope)
    return astype(drawn, dtype_of(dtype) if dtype else x.dtype)


@op("RandomUniformLike", widens=False)
def random_uniform_like(
    x: Tensor,
    *,
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    scope: Scope,
) -> Tensor:
    drawn = random_uniform(shape=x.shape, low=low, high=high, seed=seed, scope=scope)
    return astype(drawn, dtype_of(dtype) if dtype else x.dtype)


@op("Bernoulli", widens=False)
def bernoulli(x: Tensor, *, dtype: int = 0, seed: float | None = None, scope: Scope) -> Tensor:
    kind = dtype_of(dtype) if dtype else x.dtype
    return elementwise(lambda p, u: (u < p.to(F32)).to(kind), x, _drawn(scope, x.shape, seed))


@op("Multinomial", widens=False)
def multinomial(
    x: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, scope: Scope
) -> Tensor:
    """Takes logarithms of chances, and counts the classes that lie wholly below each draw."""
    (batch, classes), below = x.shape, scan(SUM, softmax(astype(x, F32), [1]), 1)
    drawn = _drawn(scope, (batch, sample_size), seed)
    counts = reduce(
        SUM, drawn.shape, [classes], lambda at, k: (below[at[0], k[0]] <= drawn[at]).to(I64)
    )
    return elementwise(lambda count: minimum(count, classes - 1).to(dtype_of(dtype)), counts)


@op("Dropout")
def dropout(
    x: Tensor,
    ratio: Tensor | None = None,
    training: Tensor | None = None,
    *,
    seed: int | None = None,
    scope: Scope,
) -> tuple[Tensor, Tensor]:
    is_training = scalar(False) if training is None else training.item()
    if is_training.number is False:
        return x, full(x.shape, scalar(True))
    share = where(is_training, ratio.item().to(F32) if ratio else scalar(0.5), 0)
    kept = elementwise(lambda u: u >= share, _drawn(scope, x.shape, seed))
    return elementwise(lambda v, k: v * k.to(x.dtype) / (1 - share).to(x.dtype), x, kept), kept
