"""Attention and rotary embeddings, as ONNX has them since opset 23.

Queries, keys and values have the axes batch, head, position and feature, unless stated.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from importers.onnx.definitions import one_of, op
from importers.tensors import functions as f
from importers.tensors.arithmetic import elementwise, reduce_axes, softmax, stretched
from importers.tensors.movement import (
    concatenate,
    narrow,
    pad_axis,
    reshape,
    resolved,
    stack,
    transpose,
    window,
)
from importers.tensors.nests import MAX, SUM, generate, reduce
from importers.tensors.ordering import take
from importers.tensors.scalars import BOOL, Scalar, Size, scalar, where
from importers.tensors.values import Point, Tensor


def split_heads(x: Tensor, heads: Size) -> Tensor:
    """Takes the axes batch, position and width."""
    batch, length, width = x.shape
    return transpose(reshape(x, (batch, length, heads, width // heads)), (0, 2, 1, 3))


def join_heads(x: Tensor) -> Tensor:
    batch, heads, length, features = x.shape
    return reshape(transpose(x, (0, 2, 1, 3)), (batch, length, heads * features))


@dataclass(frozen=True)
class Attended:
    """The result of an attention, and its scores: scaled, capped, biased and as shares."""

    result: Tensor
    stages: tuple[Tensor, Tensor, Tensor, Tensor]

    def scores(self, stage: int) -> Tensor:
        batch, shared, group, *rest = self.stages[stage].shape
        return reshape(self.stages[stage], (batch, shared * group, *rest))


def attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    scale: float | None,
    bias: Tensor | None,
    softcap: float = 0.0,
) -> Attended:
    """Consecutive heads of the queries share one of the keys. ``bias`` broadcasts to the scores."""
    (batch, heads, length, features), (_, shared, keys, _) = query.shape, key.shape
    key = resolved(key, (batch, shared, keys, features))
    value = resolved(value, (batch, shared, keys, value.shape[3]))
    group = heads // shared
    queries, rows = (
        reshape(query, (batch, shared, group, length, features)),
        (batch, shared, group, length),
    )
    dots = reduce(
        SUM,
        (*rows, keys),
        [features],
        lambda at, k: queries[(*at[:4], *k)] * key[(*at[:2], at[4], *k)],
    )
    factor = scalar(scale, query.dtype) if scale else 1 / f.sqrt(scalar(features).to(query.dtype))
    scaled = elementwise(lambda dot: dot * factor, dots)
    biased = capped = (
        elementwise(lambda s: f.tanh(s / softcap) * softcap, scaled) if softcap else scaled
    )
    if bias is not None:
        read = stretched(bias, (batch, heads, length, keys))
        biased = generate(
            dots.shape, lambda at: capped[at] + read((at[0], at[1] * group + at[2], *at[3:]))
        )
    shares = softmax(biased, [4])
    mixed = reduce(
        SUM,
        (*rows, value.shape[3]),
        [keys],
        lambda at, k: shares[(*at[:4], *k)] * value[(*at[:2], *k, at[4])],
    )
    return Attended(
        reshape(mixed, (batch, heads, length, value.shape[3])), (scaled, capped, biased, shares)
    )


def hiding(
    shape: tuple[Size, ...],
    is_seen: Callable[[Point], Scalar],
    like: Tensor,
    low: float = -math.inf,
) -> Tensor:
    """Gives a bias that hides some keys."""
    return generate(shape, lambda at: where(is_seen(at), scalar(0, like.dtype), low))


def added(*biases: Tensor | None) -> Tensor | None:
    given = [each for each in biases if each is not None]
    return (
        elementwise(lambda first, *others: sum(others, first), *given)
        if given[1:]
        else next(iter(given), None)
    )


@op("Attention")
def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    lengths: Tensor | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int = 0,
    q_num_heads: int = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 0,
    results: int,
) -> tuple[Tensor, ...]:
    """A query that sees no key gives zeros."""
    one_of("the output mode", qk_matmul_output_mode, 0, 1, 2, 3)
    query = split_heads(q, q_num_heads) if q.rank == 3 else q
    key, value = (split_heads(x, kv_num_heads) if x.rank == 3 else x for x in (k, v))
    if past_key and past_value:
        key, value = concatenate([past_key, key], 2), concatenate([past_value, value], 2)
    count, keys, reach = query.shape[2], key.shape[2], 0 if is_causal else right_window_size

    def is_seen(at: Point) -> Scalar:
        own = scalar(at[2]) + (
            past_key.shape[2] if past_key else lengths[at[0]] - count if lengths else 0
        )
        seen = lengths[at[0]] > at[3] if lengths else scalar(True)
        seen &= own + reach >= at[3] if reach >= 0 else True
        return seen & (own - left_window_size <= at[3] if left_window_size >= 0 else True)

    if mask is not None:
        given = mask
        mask = hiding(mask.shape, given.__getitem__, q) if mask.dtype == BOOL else mask
        if isinstance(mask.shape[-1], int) and isinstance(keys, int):
            mask = pad_axis(mask, mask.rank - 1, 0, keys - mask.shape[-1], -math.inf)
    is_limited = lengths or reach >= 0 or left_window_size >= 0
    bias = added(
        mask,
        hiding((query.shape[0] if lengths else 1, 1, count, keys), is_seen, q)
        if is_limited
        else None,
    )
    found = attend(query, key, value, scale, bias, softcap)
    result, scores = found.result, found.scores(qk_matmul_output_mode)
    if bias is not None and (mask or lengths or left_window_size >= 0):
        peaks = reduce_axes(MAX, bias, [bias.rank - 1], keep=True)
        result = elementwise(_unless_blind, result, peaks)
        scores = elementwise(_unless_blind, scores, peaks) if qk_matmul_output_mode == 3 else scores
    return join_heads(result) if q.rank == 3 else result, key, value, scores


def _unless_blind(value: Scalar, peak: Scalar) -> Scalar:
    return where(peak.equals(-math.inf), 0, value)


def rotated(x: Tensor, cos: Tensor, sin: Tensor, interleaved: int) -> Tensor:
    """Turns pairs of features. The tables have the axes batch, position and pair."""
    pairs, step = cos.shape[2], 2 if interleaved else 1
    tables = [reshape(each, (each.shape[0], 1, *each.shape[1:])) for each in (cos, sin)]
    halves = [
        window(x, (0, 0, 0, start), (*x.shape[:3], pairs), (1, 1, 1, step))
        for start in (0, 1 if interleaved else pairs)
    ]
    turned = [
        elementwise(lambda a, b, c, s: a * c - b * s, *halves, *tables),
        elementwise(lambda a, b, c, s: b * c + a * s, *halves, *tables),
    ]
    if interleaved:
        turned = [reshape(stack(turned, 4), (*x.shape[:3], pairs * 2))]
    return concatenate([*turned, narrow(x, 3, pairs * 2, x.shape[3] - pairs * 2)], 3)


@op("RotaryEmbedding")
def rotary_embedding(
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    positions: Tensor | None = None,
    *,
    interleaved: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
) -> Tensor:
    heads = split_heads(x, num_heads) if x.rank == 3 else x
    pairs = (rotary_embedding_dim or heads.shape[3]) // 2
    pairs = pairs if isinstance(pairs, int) else cos.shape[-1]
    cos, sin = (narrow(take(t, positions, 0) if positions else t, 2, 0, pairs) for t in (cos, sin))
    result = rotated(heads, cos, sin, interleaved)
    return join_heads(result) if x.rank == 3 else result
