"""The search for a custom kernel, and how the store knows one."""

import hashlib
from dataclasses import replace
from random import Random

import cloudpickle
import numpy as np

from dispatch_ir.families.summary import Family, Summary, fold
from dispatch_ir.sample import Array, Sample
from dispatch_ir.storage import element_of
from dispatch_ir.target import Target
from executors.base import CustomTask
from executors.cluster.requirements import installed_versions
from executors.runtime.custom import Hooks
from results.query import Answer
from results.query.custom import namesakes
from results.records import NOT_IREE, Subject
from results.store import Store
from search_spaces.space import Config
from tuner.frontend.inputs import format_type
from tuner.kernel import CustomKernel
from tuner.search.params import SearchParams
from tuner.search.subject import Search

_STEP_CHANCE = 0.9
"""A pipeline has scores of knobs, and a proposal that draws them all anew is seldom any good."""


def spelled(array: Array) -> str:
    """Gives an array's shape and type, such as ``2x3xf32``."""
    return format_type(array.shape, element_of(array.dtype))


def subject_of(kernel: CustomKernel, target: Target, strict_fp: bool) -> Subject:
    """Its scalars are the sizes of the timed sample's arrays, and the values of its numbers."""
    arrays = [np.asarray(each) for each in kernel.samples[0]]
    inputs, outputs = arrays[: -kernel.outputs], arrays[-kernel.outputs :]
    shown = [*(each for each in inputs if each.ndim), outputs[0]]
    summary = Summary(
        Family.CUSTOM,
        fold(outputs[0].shape),
        tuple(element_of(each.dtype) for each in shown),
        shapes=tuple(map(spelled, shown)),
        bytes_moved=sum(each.nbytes for each in arrays),
        name=kernel.name,
    )
    sizes = (size for each in arrays for size in each.shape)
    numbers = (each.item() for each in inputs if not each.ndim)
    signature = _digest(kernel.name, kernel.signature, *(f"{a.dtype} {a.ndim}" for a in arrays))
    return Subject(target, signature, (*sizes, *numbers), summary, (), strict_fp, NOT_IREE)


def task_of(kernel: CustomKernel, target: Target) -> CustomTask:
    """Gives what an executor needs of a kernel."""
    hooks = Hooks(
        kernel.build,
        kernel.load,
        kernel.reference,
        kernel.outputs,
        kernel.tolerance,
        kernel.integer_slack,
    )
    samples = tuple(
        Sample((), tuple(map(np.asarray, sample)), share=float(not position))
        for position, sample in enumerate(kernel.samples)
    )
    return CustomTask(cloudpickle.dumps(hooks), target, samples)


def neighbours_of(
    kernel: CustomKernel, store: Store, target: Target, compile_budget: float | None = None
) -> list[Answer]:
    """Lists the winners of the stored kernels that have its name, the nearest in shape first."""
    shape = np.shape(kernel.samples[0][-kernel.outputs])
    return namesakes(store, kernel.name, shape, target, compile_budget=compile_budget)


def resume_search(
    kernel: CustomKernel,
    subject: Subject,
    store: Store,
    compile_timeout: float,
    seed: int,
    params: SearchParams,
) -> Search:
    """Goes on from the stored trials, and borrows the winners of the kernel's other shapes."""
    stored = store.trials(subject)
    near = neighbours_of(kernel, store, subject.target)
    borrowed = [each.config for each in near if each.subject != subject and each.config.knobs]
    versions = installed_versions(kernel.packages)
    search = Search(
        task_of(kernel, subject.target),
        [kernel.space],
        _digest(kernel.version, *(versions[name] for name in kernel.packages)),
        subject,
        stored,
        borrowed[: params.transfers_from_store],
        compile_timeout,
        Random(f"{seed} {subject.signature} {len(stored)}"),
        replace(params, step_chance=_STEP_CHANCE),
    )
    search.borrowed = [kernel.space.settle(each.knobs) for each in borrowed]
    search.rivals = [Config(name, {}) for name in kernel.rivals]
    return search


def _digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
