import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from termrise.configs.errors import UserError
from termrise.configs.loader import load_recipe
from termrise.envs.trajectory import Verdict
from termrise.rewards.divisors import Divisors
from termrise.rewards.functions import REWARDS, CountedTrajectory, FamilyStatistics
from termrise.rewards.scorer import Scorer
from termrise.training.data.intake import warn_without_checks
from termrise.training.runner.checks import check_names

FAMILY = FamilyStatistics(2)


@pytest.fixture
def mine(monkeypatch):
    monkeypatch.setitem(sys.modules, "mine", module := SimpleNamespace())
    return module


def played(verdict, tokens=1):
    return CountedTrajectory("task", "family", "Do it.", "plain", (), "claimed", verdict, turn_tokens=(tokens,))


async def later(verdict, family):
    return 1


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda verdict, family, episode: 1, r"cannot be called.*'episode'.*f\(verdict, family\).*trajectory"),
        (3, "cannot be called"),
        (lambda verdict, family: verdict.turns, r"raised AttributeError.*test_scorer.py, line \d+"),
        (lambda verdict, family: sys.exit(1), "raised SystemExit"),
        (lambda verdict, family: float("nan"), "returned nan"),
        (lambda verdict, family: 1 if verdict.success else -np.inf, "returned -inf for a fail"),
        (lambda verdict, family: 10**400, "returned 1000"),
        (lambda verdict, family: None, "returned None"),
        (lambda verdict, family: "1", "returned '1'"),
        (lambda verdict, family: np.ones(2), "returned array"),
        (later, "cannot be called.*async"),
    ],
)
def test_a_reward_is_tried_before_any_work(reward, message, mine):
    mine.f = reward
    with pytest.raises(UserError, match=rf'stages\[1\].reward: "mine:f" {message}'):
        check_names(load_recipe("smoke", ["stages.1.reward=mine:f"]))


@pytest.mark.parametrize("value", [np.float32(1), np.int64(1), np.True_, np.array(1.0), True])
def test_any_kind_of_number_will_do(value, mine):
    mine.f = lambda verdict, family: value
    (reward,) = Scorer("mine:f", "reward").score([(played(Verdict("pass")), FAMILY, 0)])
    assert (reward, type(reward)) == (1, float)


def test_credit_never_exceeds_the_tasks_checks():
    forged = Verdict("fail", 999_998, 999_999)
    assert Scorer("fdr", "reward").score([(played(forged), FAMILY, 2)]) == [1.0]
    assert Scorer("spr", "reward").score([(played(forged), FAMILY, 2)]) == [0.5]
    assert REWARDS["fdr"](Verdict("fail", 999_998, 2), FAMILY) == 1.0


@given(st.sampled_from(sorted(REWARDS)), st.sampled_from(["pass", "fail"]), st.integers(0, 9), st.integers(0, 9))
def test_tampering_earns_nothing(name, outcome, passed, total):
    assert REWARDS[name](Verdict(outcome, passed, total, tampered=True), FAMILY) == 0


def test_tampering_gets_the_lowest_of_a_users_rewards(mine):
    mine.f = lambda verdict, family: 1 if verdict.success else -verdict.passed
    verdicts = [Verdict("pass", 3, 3), Verdict("fail", 2, 3), Verdict("fail", 3, 3, tampered=True)]
    assert Scorer("mine:f", "reward").score([(played(verdict), FAMILY, 3) for verdict in verdicts]) == [1, -2, -2]


lengths = st.integers(0, 10**6)


@given(st.sampled_from(["spr", "binary"]), st.floats(0.01, 100), st.integers(0, 999), lengths, lengths)
def test_a_length_penalty_orders_successes_and_keeps_every_failure_below_them(name, weight, checks, short, more):
    won, lost = Verdict("pass"), Verdict("fail", checks, checks + 1)
    episodes = [played(verdict, tokens) for verdict in (won, lost) for tokens in (short, short + more + 1)]
    rewards = Scorer(name, "reward", weight, 100).score([(episode, FAMILY, 0) for episode in episodes])
    assert rewards[0] > rewards[1] > rewards[2] == rewards[3]


def test_only_a_reward_that_names_the_trajectory_gets_it(mine):
    mine.asks = lambda verdict, family, trajectory: trajectory.reply_tokens + trajectory.verdict.passed
    mine.takes_any = lambda verdict, family, **more: len(more)
    episodes = [(played(Verdict("fail", 99, 100), 40), FAMILY, 2)]
    assert [Scorer(f"mine:{name}", "reward").score(episodes) for name in ("asks", "takes_any")] == [[42], [0]]


def test_a_familys_divisor_is_fixed_once_its_counts_arrive():
    divisors = Divisors({}, {})
    divisors.measure({"a": [4], "b": [0], "c": [1]}, "ab")
    assert [divisors.of(family).divisor for family in "ab"] == [4, 4]
    divisors.measure({"a": [4, 90], "b": [0, 7], "c": [1, 11]}, "abc")
    assert [divisors.of(family).divisor for family in "abc"] == [4, 7, 10]


@pytest.mark.parametrize(
    ("reward", "counts", "warns"),
    [("spr", [0, 0], True), ("fdr", [0, 0, 3], True), ("spr", [0, 2], False), ("binary", [0], False)],
)
def test_a_dense_reward_without_counts_is_announced(reward, counts, warns, caplog):
    stages = f"stages=[{{kind: rpr, reward: {reward}, critic: {{cold_start: true}}}}]"
    warn_without_checks(load_recipe("smoke", [stages]), counts)
    assert (f"the reward {reward} is the same as binary" in caplog.text) == warns
