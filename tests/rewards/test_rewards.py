import pytest
from hypothesis import given
from hypothesis import strategies as st

from termrise.envs.trajectory import Verdict
from termrise.rewards.divisors import Divisors
from termrise.rewards.functions import REWARDS, FamilyStatistics


@pytest.mark.parametrize(
    ("outcome", "passed", "total", "divisor", "fdr", "spr"),
    [
        ("pass", 10, 10, 10, 1.0, 1.5),
        ("pass", 4, 4, 10, 0.4, 1.285714),
        ("fail", 9, 10, 10, 0.9, 0.473684),
        ("fail", 15, 20, 10, 1.5, 0.6),
        ("fail", 41, 50, 82, 0.5, 0.333333),
        ("pass", 0, 0, 7, 1, 1),
        ("fail", 0, 0, 7, 0, 0),
    ],
)
def test_worked_examples(outcome, passed, total, divisor, fdr, spr):
    arguments = Verdict(outcome, passed, total), FamilyStatistics(divisor)
    assert REWARDS["fdr"](*arguments) == pytest.approx(fdr, abs=1e-6)
    assert REWARDS["spr"](*arguments) == pytest.approx(spr, abs=1e-6)
    assert REWARDS["binary"](*arguments) == (outcome == "pass")


counts = st.tuples(st.integers(0, 10**18), st.integers(0, 10**18)).map(sorted)
families = st.floats(1e-300, 1e300).map(FamilyStatistics)


@given(counts, families, counts, families)
def test_under_spr_no_failure_outscores_a_success(failure, its_family, success, other_family):
    spr = REWARDS["spr"]
    assert 0 <= spr(Verdict("fail", *failure), its_family) < 1 <= spr(Verdict("pass", *success), other_family)


def test_divisors_are_the_90th_percentile_unless_chosen():
    divisors = Divisors({"a": [58, 116], "b": [4, 6, 8, 10, 20], "c": [3], "silent": [0]}, {"c": 6})
    assert [divisors.of(family).divisor for family in "abc"] == pytest.approx([110.2, 16, 6])
    assert divisors.of("silent") == divisors.of("unknown")
    assert divisors.of("unknown").divisor == pytest.approx(75.4)
