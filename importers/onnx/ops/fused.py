"""The fused ops that onnxruntime's optimizers write."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from importers.errors import UnsupportedError
from importers.onnx.definitions import MICROSOFT, one_of, op
from importers.onnx.ops.activations import ACTIVATIONS
from importers.onnx.ops.attention import added, attend, hiding, join_heads, split_heads
from importers.onnx.ops.convolution import conv
from importers.onnx.ops.normalization import by_root_mean_square, scaled, standardized
from importers.onnx.ops.products import gemm
from importers.onnx.ops.shapes import pieces
from importers.onnx.ops.windows import Sliding
from importers.tensors.arithmetic import elementwise, matmul, reduce_axes
from importers.tensors.movement import concatenate, pick, reshape, resolved, stack
from importers.tensors.nests import SUM, full, generate
from importers.tensors.ordering import take
from importers.tensors.scalars import F32, I32, I64, Scalar, clamp, limits, minimum, scalar
from importers.tensors.values import Point, Tensor


def _sum(first: Tensor, *others: Tensor | None) -> Tensor:
    return added(first, *others) or first


def _activated(x: Tensor, name: str, numbers: Sequence[float]) -> Tensor:
    if name == "Clip":
        return elementwise(lambda value: clamp(value, *numbers), x)
    one_of("the activation", name, "", *ACTIVATIONS)
    if not name:
        return x
    keywords = list(inspect.signature(ACTIVATIONS[name]).parameters)[1:]
    return elementwise(partial(ACTIVATIONS[name], **dict(zip(keywords, numbers, strict=False))), x)


@op("FusedConv", domain=MICROSOFT)
def fused_conv(
    x: Tensor,
    filters: Tensor,
    bias: Tensor | None = None,
    skip: Tensor | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    group: int = 1,
    sliding: Sliding,
) -> Tensor:
    return _activated(
        _sum(conv(x, filters, bias, group=group, sliding=sliding), skip),
        activation,
        activation_params,
    )


@op("FusedGemm", domain=MICROSOFT)
def fused_gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    trans_a: int = 0,
    trans_b: int = 0,
) -> Tensor:
    numbers = [n for n in (activation_alpha, activation_beta, activation_gamma) if n is not None]
    return _activated(
        gemm(a, b, c, alpha=alpha, beta=beta, trans_a=trans_a, trans_b=trans_b), activation, numbers
    )


@op("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_normalization(
    x: Tensor,
    skip: Tensor,
    gamma: Tensor,
    beta: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
) -> tuple[Tensor, ...]:
    total = _sum(x, bias, skip)
    unit, *moments = standardized(total, [x.rank - 1], epsilon)
    return scaled(unit, gamma, beta), *moments, total


@op("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_normalization(
    x: Tensor, skip: Tensor, gamma: Tensor, bias: Tensor | None = None, *, epsilon: float = 1e-12
) -> tuple[Tensor, ...]:
    total = _sum(x, bias, skip)
    unit, inverse = by_root_mean_square(total, [x.rank - 1], epsilon)
    return scaled(unit, gamma), full(inverse.shape, scalar(0, inverse.dtype)), inverse, total


@op("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_normalization(
    ids: Tensor,
    kinds: Tensor | None,
    words: Tensor,
    places: Tensor,
    segments: Tensor | None,
    gamma: Tensor,
    beta: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> tuple[Tensor, ...]:
    positions = positions or generate(ids.shape[1:], lambda at: at[0])
    total = _sum(
        take(words, ids, 0),
        take(places, positions, 0),
        take(segments, kinds, 0) if segments and kinds else None,
    )
    lengths = (
        reduce_axes(SUM, mask, [1], lambda m: m.equals(1).to(I32))
        if mask
        else full(ids.shape[:1], scalar(0, I32))
    )
    return scaled(standardized(total, [2], epsilon)[0], gamma, beta), lengths, total


def _padding(mask: Tensor | None, query: Tensor, keys: Scalar | int, low: float) -> Tensor | None:
    """Reads a mask of keys or of scores, or each sequence's end and perhaps its start."""
    if mask is None:
        return None
    batch = query.shape[0]
    if mask.rank > 1:
        one_of("a mask of rank", mask.rank, 2, 3)
        rows = reshape(mask, (mask.shape[0], 1, *[1] * (3 - mask.rank), *mask.shape[1:]))
        return hiding(rows.shape, lambda at: rows[at] > 0, query, low)
    has_starts = mask.shape[0] == batch * 2
    if not has_starts and isinstance(mask.shape[0], int) and mask.shape[0] != batch:
        raise UnsupportedError("with a mask of packed sequences")
    ends = mask if has_starts else resolved(mask, [batch])

    def is_seen(at: Point) -> Scalar:
        return (ends[at[0]].to(I64) > at[3]) & (
            ends[at[0] + batch].to(I64) <= at[3] if has_starts else True
        )

    return hiding((batch, 1, 1, keys), is_seen, query, low)


def _attended(
    parts: Sequence[Tensor],
    mask: Tensor | None,
    bias: Tensor | None,
    past: Scalar | int | None,
    scale: float,
    low: float,
) -> Tensor:
    """With a length of the ``past``, a query sees no later key, except for the last query."""
    query, key, value = parts
    count, keys = query.shape[2], key.shape[2]
    padding = _padding(mask, query, keys, low)
    if past is not None and count != 1:

        def is_seen(at: Point) -> Scalar:
            return (scalar(at[0] + past) >= at[1]) | scalar(at[0]).equals(count - 1)

        causal = hiding((count, keys), is_seen, query, limits(F32)[0])
        padding = elementwise(minimum, causal, padding) if padding else causal
    return join_heads(attend(query, key, value, scale, added(padding, bias)).result)


@dataclass(frozen=True)
class SelfAttention:
    """The attributes of a layer that projects its own queries, keys and values."""

    num_heads: int = 1
    do_rotary: int = 0
    mask_filter_value: float = -1e4
    past_present_share_buffer: int = 0
    scale: float = 0.0
    unidirectional: int = 0

    def attend(
        self,
        projected: Sequence[Tensor],
        mask: Tensor | None,
        past: Tensor | None,
        scores: Tensor | None,
        results: int,
    ) -> tuple[Tensor, ...]:
        one_of("do_rotary", self.do_rotary, 0)
        one_of("past_present_share_buffer", self.past_present_share_buffer, 0)
        query, *cached = (split_heads(each, self.num_heads) for each in projected)
        if past:
            cached = [concatenate([pick(past, 0, n), each], 2) for n, each in enumerate(cached)]
        seen = (past.shape[3] if past else 0) if self.unidirectional else None
        result = _attended([query, *cached], mask, scores, seen, self.scale, self.mask_filter_value)
        return (result, stack(cached, 0)) if results > 1 else (result,)


@op("Attention", domain=MICROSOFT)
def attention(
    x: Tensor,
    weights: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    past: Tensor | None = None,
    scores: Tensor | None = None,
    *,
    qkv_hidden_sizes: Sequence[int] = (),
    layer: SelfAttention,
    results: int,
) -> tuple[Tensor, ...]:
    widths: Sequence[Scalar | int] = qkv_hidden_sizes or [weights.shape[1] // 3] * 3
    biases = pieces(bias, 0, widths) if bias else [None] * 3
    projected = [
        _sum(matmul(x, w), b) for w, b in zip(pieces(weights, 1, widths), biases, strict=True)
    ]
    return layer.attend(projected, mask, past, scores, results)


@op("MultiHeadAttention", domain=MICROSOFT)
def multi_head_attention(
    q: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    scores: Tensor | None = None,
    past_key: Tensor | None = None,
    past_value: Tensor | None = None,
    *,
    num_heads: int,
    mask_filter_value: float = -1e4,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Tensor, ...]:
    """Keys and values that have heads already are a cache, which has its bias too."""
    if k is None or v is None or q.rank != 3:
        raise UnsupportedError("with packed operands")
    widths = [q.shape[2], q.shape[2], v.shape[2] if v.rank == 3 else v.shape[1] * v.shape[3]]
    biases = pieces(bias, 0, widths) if bias else [None] * 3
    query, key, value = (
        split_heads(_sum(x, b), num_heads) if x.rank == 3 else x
        for x, b in zip((q, k, v), biases, strict=True)
    )
    if past_key and past_value:
        key, value = concatenate([past_key, key], 2), concatenate([past_value, value], 2)
    seen = (past_key.shape[2] if past_key else 0) if unidirectional else None
    return _attended([query, key, value], mask, scores, seen, scale, mask_filter_value), key, value
