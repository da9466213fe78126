"""A language model on each runtime, as sides that read a prompt or add one token."""

import importlib.metadata
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.peers.side import Side
from benchmarks.peers.sides import onnxruntime_session
from dispatch_ir.sample import Array

GENERATED = 64

Step = Callable[[Sequence[int], Any], tuple[int, Any]]
"""Takes tokens and a cache, and gives the likeliest next token and the longer cache."""
Runtime = Callable[[], tuple[Step, Any, str]]
"""Gives a step, an empty cache, and a name with a version."""


def prefill_side(runtime: Runtime, inputs: Sequence[Array]) -> Side:
    step, empty, version = runtime()
    call = partial(step, inputs[0].tolist(), empty)
    return Side(call, np.array(call()[0]), version)


def decoding_side(runtime: Runtime, inputs: Sequence[Array]) -> Side:
    """Its result is what greedy decoding gives, and its call is the step in the middle of that."""
    step, empty, version = runtime()
    token, cache = step(inputs[0].tolist(), empty)
    tokens = [token]
    for number in range(GENERATED - 1):
        if number == GENERATED // 2:
            call = partial(step, [token], cache)
        token, cache = step([token], cache)
        tokens.append(token)
    return Side(call, np.array(tokens), version)


def on_iree(folder: Path, cache: Sequence[Array], threads: int) -> tuple[Step, Any, str]:
    """The cache is fixed and stays on the device, and a step passes on how much of it is used."""
    from iree import runtime as rt

    from dispatch_ir.archives import OWN_SCOPE
    from executors.bundle import Archive, Bundle
    from executors.runtime.device import Device, download, upload
    from executors.spill import Spilled
    from results.export import folder as files

    archive = Archive(OWN_SCOPE, Spilled(folder / files.WEIGHTS))
    device = Device.for_threads(threads)
    function = device.load(Bundle(Spilled(folder / files.MODULE), (archive,)), "main")

    def step(tokens: Sequence[int], past: Any) -> tuple[int, Any]:
        buffers, seen = past
        inputs = [np.array([tokens]), *buffers, np.zeros(seen, np.int64)]
        results = function.call(function.arguments(inputs))
        logits, *present = (results.get_as_object(n, rt.HalBufferView) for n in range(len(results)))
        return int(download(logits).argmax()), (present, seen + len(tokens))

    return step, ([upload(device.hal, each) for each in cache], 0), "IREE"


def on_onnxruntime(model: Path, cache: Sequence[Array], threads: int) -> tuple[Step, Any, str]:
    import onnxruntime

    session = onnxruntime_session(model, threads)
    names = [each.name for each in session.get_inputs()]

    def step(tokens: Sequence[int], past: Any) -> tuple[int, Any]:
        feed = dict(zip(names, [np.array([tokens]), *past], strict=True))
        logits, *present = session.run(None, feed)
        return int(logits.argmax()), present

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

    def step(tokens: Sequence[int], seen: int) -> tuple[int, int]:
        llama.llama_memory_seq_rm(llama.llama_get_memory(context), 0, seen, -1)
        given = (llama.llama_token * len(tokens))(*tokens)
        if llama.llama_decode(context, llama.llama_batch_get_one(given, len(tokens))):
            raise RuntimeError("llama.cpp does not decode")
        logits = np.ctypeslib.as_array(llama.llama_get_logits_ith(context, -1), (words,))
        return int(logits.argmax()), seen + len(tokens)

    return (
        step,
        0,
        f"llama.cpp of llama-cpp-python {importlib.metadata.version('llama-cpp-python')}",
    )


def reading_side(size: int, inputs: Sequence[Array]) -> Side:
    """Only reads so many bytes, on the threads of the BLAS."""
    rows = np.ones((size // 4096, 1024), np.float32)
    return Side(partial(np.dot, rows, rows[0]), np.zeros(()))
