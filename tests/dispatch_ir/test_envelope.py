import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatch_ir.reference.comparison import Envelope, tolerance_for

VALUES = np.random.default_rng(0).standard_normal(1000).astype(np.float32)


@settings(derandomize=True, deadline=None)
@given(
    st.integers(0, 999), st.sampled_from([0.05, -0.05, np.nan, np.inf]), st.sampled_from([16, 32])
)
def test_one_wrong_element_is_enough(place, error, bits):
    envelope, wrong = Envelope([[VALUES]], tolerance_for(bits)), VALUES.copy()
    wrong[place] += error
    assert envelope.difference([VALUES * np.float32(1.00001)]) is None
    assert f"first at [{place}]" in envelope.difference([wrong])


def test_a_few_huge_elements_do_not_loosen_the_rest():
    masked = np.where(np.arange(1000) < 100, -3e38, VALUES).astype(np.float32)
    assert Envelope([[masked]], tolerance_for(32)).difference([masked + np.float32(0.1)])


def test_integers_are_exact_unless_right_runs_differ():
    labels = np.arange(1000) + 2**60
    flipped, other = labels.copy(), labels.copy()
    flipped[3] += 40
    other[4] += 40
    assert Envelope([[labels]], 0.0).difference([labels + (np.arange(1000) == 7)])
    assert Envelope([[labels], [flipped]], 0.0).difference([flipped]) is None
    assert Envelope([[labels], [flipped]], 0.0).difference([other])


def test_a_dequantized_output_may_flip_by_the_step_that_right_runs_show():
    levels = np.rint(VALUES * 30) * np.float32(0.1)
    one, other = levels.copy(), levels.copy()
    one[:5] += 0.1
    other[5:60] -= 0.1
    envelope = Envelope([[levels], [one]], tolerance_for(32))
    assert envelope.difference([other]) is None
    assert envelope.difference([other + (np.arange(1000) == 99)])


def test_a_flipped_mask_excuses_no_other_element():
    mask = (VALUES > 0).astype(np.float32)
    one, other = mask.copy(), mask.copy()
    one[1], other[2] = 1 - one[1], 1 - other[2]
    assert Envelope([[mask], [one]], tolerance_for(32)).difference([other])
