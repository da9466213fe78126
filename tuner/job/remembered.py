"""The slow steps of reading a program, each done once for all runs that have its inputs."""

import hashlib
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
from pydantic import TypeAdapter

from dispatch_ir.storage import from_bytes, to_bytes
from executors.bundle import Archive
from executors.spill import Spilled
from rewrites.options import Options, Picks, Ranges
from rewrites.recipes import Recipe
from tuner.cache import CacheEntry
from tuner.frontend.inputs import Call, Distribution, Input
from tuner.frontend.listing import Listing
from tuner.frontend.program import Program, Version
from tuner.frontend.rewriting import rewritten
from tuner.session import Session
from tuner.tracing.arguments import Arguments, choose_arguments


@dataclass(frozen=True)
class _Choice:
    """The data of one of the program's calls, or of one like it that is only checked.

    Attributes:
        inputs: For such a one, the shape of each input and whether it has data of its own.
    """

    call: int
    distributions: tuple[Distribution, ...]
    seed: int
    inputs: list[tuple[tuple[int, ...], bool]] | None


_VERSION, _CHOICES = TypeAdapter(Version), TypeAdapter(list[_Choice])


def rewritten_program(
    session: Session, flags: Sequence[str], recipe: Recipe, picks: Picks, ranges: Ranges
) -> Program:
    """Gives what ``rewritten`` does. Rules compute on the weights, so those are part of the key."""
    program, options = (
        session.program,
        Options(session.target, session.source.strict_fp, picks, ranges=ranges),
    )
    archives = program.archives or ()
    calls = [(call.function, call.spellings) for call in program.calls]
    weights = [(each.scope, each.data.digest) for each in archives]
    key = program.source.digest, weights, program.archives is None, calls, tuple(flags), recipe
    entry = CacheEntry(
        "rewritten",
        *key,
        asdict(options.target),
        options.strict_fp,
        sorted(picks.items()),
        hashlib.sha256(pickle.dumps(ranges)).digest(),
    )
    if kept := entry.read():
        (version, seconds, scopes), (module, *own) = kept.facts, kept.files
        archives = (*(each for each in archives if each.path), *map(Archive, scopes, own))
        return replace(
            program,
            module=module,
            source=module,
            is_converted=True,
            reading_seconds=seconds,
            archives=None if program.archives is None else archives,
            version=_VERSION.validate_python(version),
        )
    made = rewritten(program, flags, recipe, options, session.executor, session.patience)
    assert made.version
    written = [each for each in made.archives or () if not each.path]
    version = _VERSION.dump_python(made.version, mode="json")
    facts = version, made.reading_seconds, [each.scope for each in written]
    entry.write(facts, [made.module, *(each.data for each in written)])
    return made


def chosen_arguments(session: Session, listing: Listing) -> tuple[Arguments, ...]:
    """Gives what ``choose_arguments`` does. The choice holds for other weights too."""
    calls, structure = (
        listing.program.calls,
        [(e.dispatch.signature, len(e.names)) for e in listing.entries],
    )
    entry = CacheEntry(
        "arguments",
        structure,
        listing.program.functions,
        session.workload.inputs,
        session.source.seed,
    )
    if kept := entry.read():
        files = iter(kept.files)
        return tuple(
            _arguments(calls, each, files) for each in _CHOICES.validate_python(kept.facts)
        )
    chosen = choose_arguments(listing, session.patience)
    own = [
        each
        for arguments in chosen
        if arguments.call not in calls
        for each in arguments.call.inputs
    ]
    data = [
        to_bytes(each.data, each.parameter.element).tobytes()
        for each in own
        if each.data is not None
    ]
    entry.write(_CHOICES.dump_python([_choice(calls, each) for each in chosen], mode="json"), data)
    return chosen


def _choice(calls: Sequence[Call], arguments: Arguments) -> _Choice:
    call = arguments.call
    like = (
        calls.index(call)
        if call in calls
        else [each.function for each in calls].index(call.function)
    )
    inputs = (
        None if call in calls else [(each.shape, each.data is not None) for each in call.inputs]
    )
    return _Choice(like, arguments.distributions, arguments.seed, inputs)


def _arguments(calls: Sequence[Call], choice: _Choice, files: Iterator[Spilled]) -> Arguments:
    call = calls[choice.call]
    if choice.inputs is not None:
        inputs = []
        for like, (shape, has_data) in zip(call.inputs, choice.inputs, strict=True):
            raw = np.fromfile(next(files).path, np.uint8) if has_data else None
            data = None if raw is None else from_bytes(raw, shape, like.parameter.element)
            inputs.append(Input(like.parameter, shape, data))
        call = Call(call.function, tuple(inputs), weight=0)
    return Arguments.generate(call, choice.distributions, choice.seed)
