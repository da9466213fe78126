"""The released API and flags, one fact to a line. Facts may be added, but none may go.

That an argument is required is not pinned, since it may become optional.
"""

import dataclasses
import inspect
from pathlib import Path

import typer.main

import tuner
from tuner.cli.commands import app

PINNED = set((Path(__file__).parent / "fixtures/interface_v1.txt").read_text().splitlines())
BUILT_BY_USERS = ("Choices", "Config", "Problem")
"""Other classes are only received, so their fields are pinned and their constructors are not."""
REQUIRED = " is required"


def call_facts(name, function):
    parameters = inspect.signature(function).parameters.values()
    named = (each for each in parameters if each.name != "self" and each.kind != each.VAR_KEYWORD)
    for position, each in enumerate(named):
        subject = f"{name}: {each.name}"
        yield subject
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{subject} is argument {position}"
        if each.default is not each.empty:
            yield f"{subject} defaults to {each.default!r}"
        elif each.kind != each.VAR_POSITIONAL:
            yield subject + REQUIRED


def class_facts(name, kind):
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    for member in {*vars(kind), *(each.name for each in fields)}:
        if not member.startswith("_"):
            yield f"{name}.{member}"
            if inspect.isfunction(method := getattr(kind, member, None)):
                yield from call_facts(f"{name}.{member}", method)
    if issubclass(kind, BaseException):
        yield from (f"{name} is caught as {base.__name__}" for base in kind.__mro__[1:-1])


def api_facts():
    for name in tuner.__all__:
        yield name
        value = getattr(tuner, name)
        if inspect.isfunction(value) or name in BUILT_BY_USERS:
            yield from call_facts(name, value)
        if inspect.isclass(value):
            yield from class_facts(name, value)


def command_facts():
    for name, command in typer.main.get_command(app).commands.items():
        yield f"tuner {name}"
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            spellings = [f"argument {arguments.index(each)}"] if each in arguments else each.opts
            for spelling in spellings:
                subject = f"tuner {name}: {spelling}"
                yield subject
                yield f"{subject} takes {'no' if getattr(each, 'is_flag', False) else 'a'} value"
                if each.multiple or each.nargs < 0:
                    yield f"{subject} may be repeated"
                yield subject + (REQUIRED if each.required else " may be left out")


def current_facts():
    return {*api_facts(), *command_facts()}


def test_nothing_that_was_released_is_gone():
    assert sorted(PINNED - current_facts()) == []


def test_nothing_new_is_required_of_a_released_call():
    required = {each.removesuffix(REQUIRED) for each in current_facts() if each.endswith(REQUIRED)}
    of_old_calls = {each for each in required if each.partition(":")[0] in PINNED}
    assert sorted(of_old_calls - PINNED) == []
