"""Cases of the recurrent ops and of attention."""

import numpy as np

from tests.support.onnx_cases import MS, Case, cases, setting


@cases("RNN", "GRU", "LSTM")
def recurrent(d, op):
    gates, usual = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[op]
    direction, units, batch = (
        d.one("forward", "reverse", "bidirectional"),
        d.one(3, 16, 70),
        d.int(1, 5),
    )
    sides, steps = 1 + (direction == "bidirectional"), d.int(1, 6)
    inputs = [
        d.normal(steps, batch, 5),
        *(d.normal(sides, gates * units, n, scale=n**-0.5) for n in (5, units)),
    ]
    optional = [
        d.normal(sides, 2 * gates * units),
        d.ints(0, steps, batch, dtype=np.int32),
        d.normal(sides, batch, units),
    ]
    optional += [d.normal(sides, batch, units), d.normal(sides, 3 * units)] * (op == "LSTM")
    attributes = {"hidden_size": units, "direction": direction}
    attributes |= d.one(
        {},
        {},
        {"clip": 0.7},
        {
            "activations": [
                d.one("Relu", "Tanh", "Sigmoid", "Softsign") for _ in range(usual * sides)
            ]
        },
    )
    attributes |= {
        "GRU": {"linear_before_reset": d.flag()},
        "LSTM": {"input_forget": d.flag()},
    }.get(op, {})
    return Case(
        op, [*inputs, *map(d.maybe, optional)], attributes, 2 + (op == "LSTM"), tolerance=1e-4
    )


@cases("TfIdfVectorizer")
def ngrams(d, op):
    grams = [np.unique(d.ints(0, 3, d.int(0, 4) + (n == 3), n), axis=0) for n in (1, 2, 3)]
    total, least = sum(map(len, grams)), d.int(1, 3)
    attributes = {
        "min_gram_length": least,
        "max_gram_length": d.int(least, 3),
        "max_skip_count": d.int(0, 3),
        "mode": d.one("TF", "IDF", "TFIDF"),
        "ngram_counts": [0, grams[0].size, grams[0].size + grams[1].size],
        "ngram_indexes": d.random.permutation(total).tolist(),
        "pool_int64s": np.concatenate([each.ravel() for each in grams]).tolist(),
        **d.some(weights=d.positive(total).tolist()),
    }
    return Case(op, [d.ints(0, 3, *d.one((), (3,)), d.one(2, 40), dtype=np.int32)], attributes)


def _heads(d, dtype, *shape):
    """Scores of such queries and keys overflow ``f16`` before they are scaled."""
    return d.normal(*shape, dtype=dtype) + dtype(d.one(0, 0, 5))


@cases("Attention")
def attention(d, op):
    (batch, shared, group), (count, keys), past = d.shape(3, 3, 2), d.shape(2, 2), d.one(0, 3)
    keys = count if past else keys
    shapes = (shared * group, count, 8), (shared, keys, 8), (shared, keys, 4)
    is_flat = d.flag()
    parts = [d.normal(batch, *((n, h * f) if is_flat else (h, n, f))) for h, n, f in shapes]
    rows = (*d.one((), (batch, 1), (1, shared * group)), count, keys + past)
    mask = d.one(None, d.mask(*rows), d.normal(*rows))
    rest = (
        [d.normal(batch, shared, past, f) for f in (8, 4)]
        if past
        else [None, None, d.maybe(d.ints(1, keys, batch))]
    )
    attributes = d.some(is_causal=d.flag(), scale=0.2, softcap=d.one(0.0, 1.5))
    attributes |= {"q_num_heads": shared * group, "kv_num_heads": shared} if is_flat else {}
    return Case(op, [*parts, mask, *rest], attributes, 3 if past else 1, opset=24, tolerance=1e-4)


@cases("RotaryEmbedding")
def rotary(d, op):
    turned, places = d.one(4, 8), d.maybe(d.ints(0, 9, 2, 3))
    tables = [d.normal(*((2, 3) if places is None else (10,)), turned // 2) for _ in range(2)]
    attributes = {"interleaved": d.flag(), "num_heads": 2, "rotary_embedding_dim": turned % 8}
    return Case(op, [d.normal(*d.one((2, 3, 16), (2, 2, 3, 8))), *tables, places], attributes)


@cases("RotaryEmbedding", domain=MS)
def microsoft_rotary(d, op):
    turned, places = d.one(4, 8), d.one(d.ints(0, 9, 2, 3), d.ints(0, 5, 1))
    attributes = {"interleaved": d.flag()} | (
        {"num_heads": 2, "rotary_embedding_dim": 4} if turned == 4 else {}
    )
    x = d.normal(*d.one((2, 3, 16), (2, 2, 3, 8)))
    return Case(
        op,
        [x, places, d.normal(10, turned // 2), d.normal(10, turned // 2)],
        attributes,
        opset=14,
        domain=MS,
    )


@cases("GroupQueryAttention", domain=MS)
def grouped_queries(d, op):
    (batch, shared, group), dtype = d.shape(3, 3, 2), d.one(np.float32, np.float16)
    new, past = d.one((4, 0), (1, 5), (1, 5), (3, 2))
    batch = 1 if (new, past) == (3, 2) else batch
    lasts = np.array([new + past - 1, *d.ints(new - 1, new + past - 1, batch - 1)], np.int32)
    parts = [_heads(d, dtype, batch, new, heads * 16) for heads in (shared * group, shared, shared)]
    parts = d.one(parts, [np.concatenate(parts, 2), None, None])
    cache = [d.normal(batch, shared, past, 16, dtype=dtype) for _ in range(2)]
    angles, turns = d.normal(12, 8), d.flag()
    tables = [each(angles).astype(dtype) for each in (np.cos, np.sin)] * turns
    attributes = {"num_heads": shared * group, "kv_num_heads": shared, "do_rotary": turns}
    attributes |= d.some(rotary_interleaved=d.flag(), scale=0.1, softcap=d.one(0.0, 9.0))
    attributes |= d.one({}, {"causal": 0}, {"local_window_size": 2})
    inputs = [*parts, *cache, lasts, setting(new + past, np.int32), *tables]
    return Case(
        op,
        inputs,
        attributes,
        3,
        d.one(14, 21),
        MS,
        tolerance=1e-4,
        slack=0.02 * (dtype is np.float16),
    )


def _padding(d, batch, count, keys, *, has_starts):
    ends, raw = (
        d.ints(2, keys, batch, dtype=np.int32),
        d.ints(0, 1, batch, count, keys, dtype=np.int32),
    )
    raw[..., 0] = 1
    spans = [np.concatenate([ends, d.ints(0, 1, batch, dtype=np.int32)])] * has_starts
    return d.one(None, ends, raw[:, 0].copy(), raw, *spans)


@cases("Attention", domain=MS)
def self_attention(d, op):
    batch, past, is_causal = d.int(1, 3), d.one(0, 0, 2), d.flag()
    widths = [8, 8, 8 if past else d.one(8, 12)]
    mask = _padding(d, batch, 3, 3 + past, has_starts=not is_causal)
    inputs = [
        d.normal(batch, 3, 6),
        d.normal(6, sum(widths), scale=0.5),
        d.normal(sum(widths)),
        mask,
    ]
    inputs += (
        [d.normal(2, batch, 2, past, 4)]
        if past
        else [None, d.maybe(d.normal(d.one(1, batch), 2, 3, 3))]
    )
    attributes = {
        "num_heads": 2,
        "unidirectional": is_causal,
        "qkv_hidden_sizes": widths,
        **d.some(scale=0.3),
    }
    return Case(op, inputs, attributes, 1 + bool(past), domain=MS, tolerance=1e-4)


@cases("MultiHeadAttention", domain=MS)
def multi_head(d, op):
    batch, count, keys, past, width = (
        d.int(1, 3),
        d.int(1, 3),
        d.int(3, 5),
        d.one(0, 0, 2),
        d.one(8, 12),
    )
    inputs = [
        d.normal(batch, count, 8),
        d.normal(batch, keys, 8),
        d.normal(batch, keys, width),
        d.maybe(d.normal(16 + width)),
    ]
    inputs += [
        _padding(d, batch, count, keys + past, has_starts=False),
        d.maybe(d.normal(1, 2, count, keys + past)),
    ]
    inputs += [d.normal(batch, 2, past, n // 2) for n in (8, width)] * bool(past)
    attributes = {
        "num_heads": 2,
        **d.some(unidirectional=d.flag(), scale=0.3, mask_filter_value=-1e9),
    }
    return Case(op, inputs, attributes, 3 if past else 1, domain=MS, tolerance=1e-4)


@cases("EmbedLayerNormalization", domain=MS)
def embedding(d, op):
    kinds, segments = d.one((None, None), (d.ints(0, 1, 2, 5, dtype=np.int32), d.normal(2, 8)))
    mask = d.maybe((np.arange(5) < d.ints(1, 5, 2, 1)).astype(np.int32))
    inputs = [
        d.ints(0, 9, 2, 5, dtype=np.int32),
        kinds,
        d.normal(10, 8),
        d.normal(7, 8),
        segments,
        d.normal(8),
        d.normal(8),
        mask,
    ]
    return Case(
        op,
        [*inputs, d.maybe(d.ints(0, 6, d.int(1, 2), 5, dtype=np.int32))],
        {},
        d.int(2, 3),
        domain=MS,
        tolerance=1e-4,
    )
