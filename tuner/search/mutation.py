"""Small changes to good configs. Knobs are mostly independent, so these find most of the gain."""

from collections.abc import Iterator, Mapping, Sequence
from random import Random

from search_spaces.knobs import nearest
from search_spaces.space import Knob, Knobs

Options = Mapping[str, Sequence[Knob]]

_PARENT_WEIGHTS = (8, 3, 2, 1)
PARENTS = len(_PARENT_WEIGHTS)
_TWO_KNOBS = 0.35
_UNUSED_KNOB_WEIGHT = 0.15
"""A knob that a config leaves out has no effect, unless a second change gives it one."""


def is_ordered(values: Sequence[Knob]) -> bool:
    """Tells numbers, whose neighbours behave alike, from names and switches."""
    return all(type(value) is int for value in values)


def mutate(parent: Knobs, options: Options, random: Random, boldness: int = 0) -> Knobs:
    """Changes one or two knobs. ``boldness`` changes more of them, and moves numbers further."""
    names = [name for name, values in options.items() if len(values) > 1]
    weights = [1.0 if name in parent else _UNUSED_KNOB_WEIGHT for name in names]
    count = 1 + (random.random() < _TWO_KNOBS) + random.randint(0, boldness) // 2
    wish = dict(parent)
    for name in random.choices(names, weights, k=count) if names else ():
        wish[name] = _step(parent.get(name), options[name], random, boldness)
    return wish


def mutations(
    parents: Sequence[Knobs], options: Options, random: Random, count: int
) -> Iterator[Knobs]:
    """Yields ever bolder mutations of up to ``PARENTS`` configs, and favours the first."""
    for attempt in range(count if parents else 0):
        (parent,) = random.choices(parents, _PARENT_WEIGHTS[: len(parents)])
        yield mutate(parent, options, random, attempt // 8)


def draw(options: Options, random: Random) -> Knobs:
    """Picks every knob at random."""
    return {name: random.choice(values) for name, values in options.items()}


def _step(value: Knob | None, values: Sequence[Knob], random: Random, boldness: int) -> Knob:
    if value is None or not is_ordered(values):
        return random.choice([other for other in values if other != value])
    here = values.index(nearest(value, values))
    others = [position for position in range(len(values)) if position != here]
    steepness = 2 / (1 + boldness)
    weights = [abs(position - here) ** -steepness for position in others]
    return values[random.choices(others, weights)[0]]
