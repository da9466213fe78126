"""The dispatches that one call of a kernel makes under IREE's default flags."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from benchmarks.catalog import FUNCTION, Kernel
from benchmarks.stock import HOST_FLAGS
from dispatch_ir.families.classify import summarize
from dispatch_ir.families.summary import Family, Summary
from dispatch_ir.graph import Dispatch
from dispatch_ir.problem import Problem
from dispatch_ir.sample import Sample
from dispatch_ir.target import Target
from executors.base import Executor
from tuner.errors import TunerError
from tuner.frontend.listing import list_source
from tuner.frontend.phases import TIMEOUT
from tuner.options.settings import ProgramOptions
from tuner.tracing.trace import trace

_KINDRED_FAMILIES = (
    {Family.MATMUL, Family.BATCH_MATMUL},
    {Family.CONV},
    {Family.DEPTHWISE, Family.POOLING},
    {Family.ATTENTION},
    {Family.REDUCTION, Family.SOFTMAX, Family.NORMALIZATION},
    {Family.ELEMENTWISE, Family.GATHER},
    {Family.TRANSPOSE, Family.COPY, Family.PACK, Family.UNPACK},
)


@dataclass(frozen=True)
class Part:
    """A distinct dispatch, with the operands that the NumPy reference leads up to."""

    dispatch: Dispatch
    sample: Sample
    calls: int
    summary: Summary


def parts_of(kernel: Kernel, target: Target, executor: Executor) -> list[Part]:
    """Traces a kernel on its own values."""
    listing = list_source(
        ProgramOptions(kernel.path, FUNCTION, kernel.inputs), HOST_FLAGS, executor
    )
    traced = trace(listing, listing.program.calls[0], kernel.values, time.monotonic() + TIMEOUT)
    if traced.fault:
        raise TunerError(f"{traced.fault.name} cannot run: {traced.fault.reason}")
    parts = []
    for dispatch in (entry.dispatch for entry in listing.entries):
        if sample := traced.samples.get(dispatch.signature):
            summary = summarize(Problem(dispatch, sample.scalars, target))
            parts.append(Part(dispatch, sample, traced.calls[dispatch.signature], summary))
    return parts


def main_summary(parts: list[Part]) -> Summary:
    """Describes the dispatch that does most."""
    return max((part.summary for part in parts), key=_work)


def representatives(summaries: Mapping[str, Summary]) -> list[str]:
    """Picks, for each group of kindred op families, the kernel with the median amount of work."""
    ordered = sorted(summaries, key=lambda name: _work(summaries[name]))
    groups = (
        [name for name in ordered if summaries[name].family in families]
        for families in _KINDRED_FAMILIES
    )
    return [names[len(names) // 2] for names in groups if names]


def _work(summary: Summary) -> int:
    return summary.operations + summary.bytes_moved
