import math

from hypothesis import given, settings
from hypothesis import strategies as st

from dispatch_ir.loop_nest.expression import Var
from dispatch_ir.loop_nest.index import index
from rewrites.sizes import Sizes, relations

NEW, SEEN = Var("index", "new"), Var("index", "seen")
SIZES = [index(NEW), index(SEEN), index(NEW) + SEEN, index(NEW) * 12, index(NEW) + 2]
STATIC = st.lists(st.integers(1, 5000), min_size=1, max_size=20)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(STATIC, st.lists(st.sampled_from(SIZES), max_size=3))
def test_products_of_sizes_are_read_back_from_their_numbers(static, factors):
    sizes = Sizes.choose([NEW, SEEN], SIZES, static)
    number = math.prod([*static[:2], *map(sizes.number, factors)])
    assert sizes.polynomial(number) is math.prod(factors, start=index(math.prod(static[:2])))
    assert not sizes.is_dynamic(*static)


def test_axes_follow_those_that_they_equal_or_add_up():
    found = relations({"mask": (128, 161), "ids": (128, 1), "keys": (0, 160), "values": (0, 160)})
    assert found == {
        "ids": ("ids",),
        "keys": ("keys",),
        "values": ("keys",),
        "mask": ("ids", "keys"),
    }
    assert relations({"a": (2,), "b": (3,), "c": (5,)})["c"] == ("c",)
