"""onnxruntime's ops for language models that keep a cache."""

from importers.onnx.definitions import MICROSOFT, one_of, op
from importers.onnx.ops import attention as standard
from importers.onnx.ops.attention import added, attend, hiding, join_heads, rotated, split_heads
from importers.onnx.ops.shapes import natural, pieces
from importers.tensors.arithmetic import reduce_axes
from importers.tensors.emission import require
from importers.tensors.movement import narrow, pad_axis, reshape
from importers.tensors.nests import MAX, MIN, generate
from importers.tensors.ordering import take
from importers.tensors.scalars import I64, Scalar, clamp, maximum, minimum, scalar, size, where
from importers.tensors.values import Point, Tensor


@op("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding(
    x: Tensor,
    positions: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Tensor:
    """One position is that of the first token."""
    one_of("packed batching", is_packed_batching, 0)
    one_of("the scale", scale, 1.0)
    first = positions
    if first.rank < 2:
        positions = generate((1, x.shape[-2]), lambda at: first.item() + at[1])
    heads = num_heads or (x.shape[2] // (cos.shape[1] * 2) if x.rank == 3 else 0)
    options = {"num_heads": heads, "rotary_embedding_dim": rotary_embedding_dim or cos.shape[1] * 2}
    return standard.rotary_embedding(x, cos, sin, positions, interleaved=interleaved, **options)  # type: ignore[arg-type]


@op("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    q: Tensor,
    k: Tensor | None,
    v: Tensor | None,
    past_key: Tensor | None,
    past_value: Tensor | None,
    lasts: Tensor,
    longest: Tensor,
    cos: Tensor | None = None,
    sin: Tensor | None = None,
    positions: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = 0,
    softcap: float = 0.0,
    qk_output: int = 0,
) -> tuple[Tensor, ...]:
    """``lasts`` has the position of each sequence's last token, which is below ``longest``.

    If the new tokens are as many as that, they are a prompt that is padded on the right.
    """
    one_of("a smooth softmax", smooth_softmax, 0, -1)
    one_of("qk_output", qk_output, 0)
    counts = num_heads, kv_num_heads, kv_num_heads
    features = q.shape[2] // sum(counts)
    parts = (q, k, v) if k and v else pieces(q, 2, [count * features for count in counts])
    query, key, value = map(split_heads, parts, counts)
    batch, _, new, _ = query.shape
    total, lasts = natural(size(longest.item())), reshape(lasts, [batch])
    stored = past_key.shape[2] if past_key else 0
    pasts = generate(
        [batch], lambda at: where(scalar(total).equals(new), 0, lasts[at].to(I64) + 1 - new)
    )
    least, most = (scalar(size(reduce_axes(fold, pasts, [0]).item())) for fold in (MIN, MAX))
    require(
        (least >= 0) & (most <= stored) & (most + new <= total), "its lengths do not fit its cache"
    )
    if do_rotary and cos and sin:
        places = generate((batch, new), lambda at: pasts[at[0]] + at[1])
        if positions is not None:
            given = positions
            places = generate(
                (batch, new),
                lambda at: where(scalar(total).equals(new), given[0, 0] + at[1], given[at]),
            )
        tables = take(cos, places, 0), take(sin, places, 0)
        query, key = (rotated(x, *tables, rotary_interleaved) for x in (query, key))
    room = size(maximum(total, stored))
    key, value = (
        _present(old, x, pasts, room) for old, x in ((past_key, key), (past_value, value))
    )

    def is_seen(at: Point) -> Scalar:
        own = pasts[at[0]] + at[2]
        seen = (lasts[at[0]].to(I64) >= at[3]) & (own >= at[3] if causal else True)
        return seen & (
            minimum(own, lasts[at[0]].to(I64)) - local_window_size < at[3]
            if local_window_size > 0
            else True
        )

    keys, values = (narrow(x, 2, 0, total) for x in (key, value))
    mask = added(hiding((batch, 1, new, total), is_seen, query), bias)
    return join_heads(attend(query, keys, values, scale, mask, softcap).result), key, value


def _present(past: Tensor | None, new: Tensor, starts: Tensor, room: Scalar | int) -> Tensor:
    """Gives each sequence's past and its new entries, and zeros after them."""
    if past is not None and past.shape[2] != 0:  # One more entry lets an empty cache be read.
        past = past if isinstance(past.shape[2], int) else pad_axis(past, 2, 0, 1)

    def element(at: Point) -> Scalar:
        offset = scalar(at[2]) - starts[at[0]]
        fresh = where(
            offset < new.shape[2], new[(*at[:2], clamp(offset, 0, new.shape[2] - 1), at[3])], 0
        )
        if past is None or past.shape[2] == 0:
            return fresh
        return where(offset < 0, past[(*at[:2], minimum(at[2], past.shape[2] - 1), at[3])], fresh)

    return generate((*new.shape[:2], room, new.shape[3]), element)
