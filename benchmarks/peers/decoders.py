"""A language model on each runtime, as sides that read a prompt or add one token."""

import importlib.metadata
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers.side import Side
from benchmarks.peers.sides import onnxruntime_session
from dispatch_ir.sample import Array

GENERATED = 64

Step = Callable[[Sequence[int], Any], tuple[Array, Any]]
"""Takes tokens and a cache, and gives the logits of the next token and the longer cache."""
Runtime = Callable[[], tuple[Step, Any, str]]
"""Gives a step, an empty cache, and a name with a version."""


def prefill_side(runtime: Runtime, inputs: Sequence[Array]) -> Side:
    step, empty, version = runtime()
    call = partial(step, inputs[0].tolist(), empty)
    return Side(call, np.array(call()[0].argmax()), version)


def decoding_side(runtime: Runtime, inputs: Sequence[Array]) -> Side:
    """Its result is what greedy decoding gives, and its call is the step in the middle of that."""
    step, empty, version = runtime()
    logits, cache = step(inputs[0].tolist(), empty)
    tokens = [int(logits.argmax())]
    for number in range(GENERATED - 1):
        if number == GENERATED // 2:
            call = partial(step, tokens[-1:], cache)
        logits, cache = step(tokens[-1:], cache)
        tokens.append(int(logits.argmax()))
    return Side(call, np.array(tokens), version)


def perplexity_side(runtime: Runtime, passages: Sequence[Array]) -> Side:
    """Its result is the perplexity of some passages, read token by token. Nothing is timed."""
    (step, empty, version), surprises = runtime(), []
    for passage in passages:
        cache = empty
        for token, following in pairwise(passage.tolist()):
            logits, cache = step([token], cache)
            surprises.append(
                np.log(np.exp(logits - logits.max()).sum()) + logits.max() - logits[following]
            )
    return Side(lambda: None, np.array(np.exp(np.mean(surprises))), version)


def on_iree(folder: Path, threads: int) -> tuple[Step, Any, str]:
    """The loader keeps the cache, so a step passes on only how much of that counts."""
    import tuner

    session = tuner.load(folder, threads=threads)

    def step(tokens: Sequence[int], seen: int) -> tuple[Array, int]:
        session.cache_length = seen
        return session.run(None, [np.array([tokens])])[0].ravel(), seen + len(tokens)

    return step, 0, "IREE"


def on_onnxruntime(model: Path, cache: Sequence[Array], threads: int) -> tuple[Step, Any, str]:
    import onnxruntime

    session = onnxruntime_session(model, threads)
    names = [each.name for each in session.get_inputs()]

    def step(tokens: Sequence[int], past: Any) -> tuple[Array, Any]:
        feed = dict(zip(names, [np.array([tokens]), *past], strict=True))
        logits, *present = session.run(None, feed)
        return logits.ravel(), present

    return step, cache, f"onnxruntime {onnxruntime.__version__}"


def on_llama_cpp(model: Path, threads: int) -> tuple[Step, Any, str]:
    """It keeps its own cache, so a step passes on only how much of that counts."""
    import llama_cpp as llama

    llama.llama_backend_init()
    weights = llama.llama_model_load_from_file(bytes(model), llama.llama_model_default_params())
    settings = llama.llama_context_default_params()
    settings.n_threads = settings.n_threads_batch = threads
    context = llama.llama_init_from_model(weights, settings)
    words = llama.llama_vocab_n_tokens(llama.llama_model_get_vocab(weights))

    def step(tokens: Sequence[int], seen: int) -> tuple[Array, int]:
        llama.llama_memory_seq_rm(llama.llama_get_memory(context), 0, seen, -1)
        given = (llama.llama_token * len(tokens))(*tokens)
        if llama.llama_decode(context, llama.llama_batch_get_one(given, len(tokens))):
            raise RuntimeError("llama.cpp does not decode")
        logits = np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (words,))
        return logits, seen + len(tokens)

    return (
        step,
        0,
        f"llama.cpp of llama-cpp-python {importlib.metadata.version('llama-cpp-python')}",
    )


def reading_side(size: int, inputs: Sequence[Array]) -> Side:
    """Only reads so many bytes, on the threads of the BLAS."""
    rows = np.ones((size // 4096, 1024), np.float32)
    return Side(partial(np.dot, rows, rows[0]), np.zeros(()))
