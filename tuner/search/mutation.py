"""Small changes to good configs."""

from collections.abc import Iterator, Mapping, Sequence
from random import Random

from search_spaces.space import Knob, Knobs, nearest
from tuner.search.params import SearchParams

Options = Mapping[str, Sequence[Knob]]


def is_ordered(values: Sequence[Knob]) -> bool:
    """Tells numbers, whose neighbours behave alike, from names and switches."""
    return all(type(value) is int for value in values)


def mutate(
    parent: Knobs, options: Options, random: Random, params: SearchParams, strength: int = 0
) -> Knobs:
    """Changes one or two knobs. ``strength`` changes more of them, and moves numbers further."""
    names = [name for name, values in options.items() if len(values) > 1]
    weights = [1.0 if name in parent else params.unused_knob_weight for name in names]
    count = 1 + (random.random() < params.two_knobs_chance) + random.randint(0, strength) // 2
    wish = dict(parent)
    for name in random.choices(names, weights, k=count) if names else ():
        wish[name] = _step(parent.get(name), options[name], random, strength)
    return wish


def mutations(
    parents: Sequence[Knobs], options: Options, random: Random, params: SearchParams
) -> Iterator[Knobs]:
    """Yields ever stronger mutations of the first few configs, and favours the first."""
    weights = params.parent_weights[: len(parents)]
    for attempt in range(params.mutation_attempts if parents else 0):
        (parent,) = random.choices(parents[: len(weights)], weights)
        yield mutate(parent, options, random, params, attempt // 8)


def draw(options: Options, random: Random) -> Knobs:
    """Picks every knob at random."""
    return {name: random.choice(values) for name, values in options.items()}


def _step(value: Knob | None, values: Sequence[Knob], random: Random, strength: int) -> Knob:
    if value is None or not is_ordered(values):
        return random.choice([other for other in values if other != value])
    here = values.index(nearest(value, values))
    others = [position for position in range(len(values)) if position != here]
    steepness = 2 / (1 + strength)
    weights = [abs(position - here) ** -steepness for position in others]
    return values[random.choices(others, weights)[0]]
