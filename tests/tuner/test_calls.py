from hypothesis import given, settings
from hypothesis import strategies as st

from tuner.options.calls import CallOptions, parse_call

INPUTS = st.sampled_from(["1x3xf32", "f32", "i64=3", "7", "@my data.npy", "2xi8=1 2", "0xi64"])


@settings(derandomize=True)
@given(
    st.sampled_from([None, "main", "f_1", "if32"]), st.lists(INPUTS), st.sampled_from([0.25, 1, 64])
)
def test_a_call_reads_back_as_it_is_spelled(function, inputs, weight):
    call = CallOptions(function, tuple(inputs), weight)
    assert parse_call(str(call)) == call


def test_a_call_takes_the_default_function_and_repeats_inputs():
    assert parse_call(" 2*4xf32\tWeight=3 ", "step") == CallOptions("step", ("4xf32",) * 2, 3)
