"""`./dev sweep` makes valid cases, and notices a wrong result."""

import numpy as np
import pytest

from tools.sweep.main import F32, FAMILIES, case_number, check, compare, judge_of


@pytest.mark.parametrize("family", FAMILIES)
def test_onnx_runtime_can_judge_each_family(family):
    for seed in range(4):
        case = case_number(family, seed, scale=0.05)
        assert np.isfinite(judge_of(case, F32)(case.feeds)).all(), case.summary


def test_a_small_product_is_right_alone_and_in_a_batch(daemon):
    check(daemon, case_number("product", seed=0, scale=0.02), "f32", batches=True)


@pytest.mark.parametrize("rounds", [False, True])
@pytest.mark.parametrize("change", [1, float("nan")])
def test_one_wrong_element_is_noticed(change, rounds):
    expected = case_number("product", seed=0, scale=0.05).feeds["a"]
    actual = expected.copy()
    actual.flat[-1] += change
    with pytest.raises(AssertionError, match="in 1 of"):
        compare(actual, expected, 1e-5, rounds)
