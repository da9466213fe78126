"""Counting the n-grams of token ids."""

import functools
from collections.abc import Sequence

import numpy as np

from dispatch_ir.sample import Array
from importers.errors import UnsupportedError
from importers.onnx.definitions import one_of, op
from importers.tensors.arithmetic import elementwise
from importers.tensors.movement import concatenate
from importers.tensors.nests import SUM, full, reduce
from importers.tensors.ordering import take
from importers.tensors.scalars import F32, I64, Scalar, minimum, scalar
from importers.tensors.values import Point, Tensor, constant


@op("TfIdfVectorizer")
def tf_idf(
    x: Tensor,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    weights: Sequence[float] = (),
) -> Tensor:
    one_of("the mode", mode, "TF", "IDF", "TFIDF")
    if len({*ngram_indexes}) < len(ngram_indexes):
        raise UnsupportedError("with several n-grams for one column")
    zero, counts = scalar(0, F32), []
    for n, pool in enumerate(np.split(np.array(pool_int64s, np.int64), ngram_counts)[1:], 1):
        if min_gram_length <= n <= max_gram_length:
            counts.append(_counts(x, pool.reshape(-1, n), max_skip_count if n > 1 else 0))
        else:
            counts.append(full((*x.shape[:-1], len(pool) // n), zero))
    sources = np.full(max(ngram_indexes) + 1, len(ngram_indexes))
    sources[list(ngram_indexes)] = range(len(ngram_indexes))
    every = concatenate([*counts, full((*x.shape[:-1], 1), zero)], x.rank - 1)
    factors = np.ones(len(sources), np.float32)
    if mode != "TF" and weights:
        factors[list(ngram_indexes)] = weights
    return elementwise(
        lambda count, factor: (minimum(count, 1) if mode == "IDF" else count) * factor,
        take(every, constant(sources), x.rank - 1),
        constant(factors),
    )


def _counts(x: Tensor, grams: Array, most_skipped: int) -> Tensor:
    table, length = constant(grams), x.shape[-1]

    def is_match(at: Point, where: Point) -> Scalar:
        places = [scalar(where[0] + (where[1] + 1) * k) for k in range(grams.shape[1])]
        tests = (
            x[(*at[:-1], minimum(place, length - 1))].to(I64).equals(table[at[-1], k])
            for k, place in enumerate(places)
        )
        return functools.reduce(Scalar.__and__, tests, places[-1] < length).to(F32)

    return reduce(SUM, (*x.shape[:-1], len(grams)), (length, most_skipped + 1), is_match)
