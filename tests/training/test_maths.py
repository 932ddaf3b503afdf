import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from termrise.training.algorithms.advantages import explained_variance, group_advantages, turn_gae
from termrise.training.algorithms.batch import episode_mean_weights
from termrise.training.algorithms.losses import clipped_policy_loss, clipped_value_loss, importance_weights, kl_estimate
from termrise.training.evaluation.intervals import clustered_wilson, paired_difference, pass_at, wilson

VALUES = tensor([0.2, 0.3, 0.5, 0.4, 0.6, 0.8])


def close(actual, expected):
    return actual.tolist() == pytest.approx(expected, abs=1e-6)


def test_gae_worked_example():
    advantages, targets = turn_gae(VALUES, [2, 2, 2], 1.0, 0.9, 0.8)
    assert close(advantages, [0.48616, 0.38616, 0.328, 0.428, 0.4, 0.2])
    assert close(targets, [0.68616, 0.68616, 0.828, 0.828, 1, 1])


def test_without_discounts_the_advantage_is_reward_minus_value():
    advantages, targets = turn_gae(VALUES, [2, 2, 2], 1.0, 1.0, 1.0)
    assert close(advantages, [0.8, 0.7, 0.5, 0.6, 0.4, 0.2])
    assert close(targets, [1] * 6)


def test_an_episode_cut_by_a_limit_is_not_bootstrapped():
    assert close(turn_gae(tensor([0.5, 0.5]), [1, 1], 0.5, 1.0, 1.0)[1], [0.5, 0.5])


turns = st.lists(st.lists(st.floats(-2, 2), min_size=1, max_size=4), min_size=1, max_size=5)


@given(turns, st.floats(0, 2), st.floats(0.01, 1), st.floats(0.01, 1))
def test_gae_equals_the_recursion_token_by_token(turns, reward, gamma, lam):
    tokens = [(value, index == len(turn) - 1) for turn in turns for index, value in enumerate(turn)]
    expected, next_value, advantage, r = [], 0.0, 0.0, reward
    for value, ends_turn in reversed(tokens):
        g, decay = (gamma, lam) if ends_turn else (1, 1)
        advantage = r + g * next_value - value + g * decay * advantage
        expected.insert(0, advantage)
        next_value, r = value, 0.0
    values = tensor([value for value, _ in tokens], dtype=torch.float64)
    assert close(turn_gae(values, [len(turn) for turn in turns], reward, gamma, lam)[0], expected)


def test_loss_worked_examples():
    assert close(clipped_policy_loss(tensor([7, 0.5, 7]), tensor([1.0, -1, -1]), 0.7, 6.0), [-6, 0.7, 7])
    assert close(clipped_value_loss(tensor([5.0]), tensor([0.0]), tensor([6.0]), 4), [4])


def test_losses_average_over_tokens_and_then_over_episodes():
    assert (episode_mean_weights([4, 1], 2) * tensor([1, 1, 1, 1, 3])).sum() == pytest.approx(2)


def test_group_advantages():
    assert close(group_advantages(tensor([1.0, 0, 0, 0]), eps=0), [1.5, -0.5, -0.5, -0.5])
    assert close(group_advantages(tensor([1.3, 1.3, 1.3])), [0, 0, 0])
    assert close(group_advantages(tensor([1.0])), [0])


def test_importance_weights_are_capped_and_kl_is_zero_only_when_equal():
    assert close(importance_weights(tensor([0.0, 0.0]), tensor([0.5, -5.0]), 2), [math.exp(-0.5), 2])
    assert close(kl_estimate(tensor([-1.0, -2.0]), tensor([-1.0, -1.0])), [0, math.e - 2])


def test_explained_variance():
    targets = tensor([0.0, 1.0])
    assert [explained_variance(v, targets) for v in (targets, targets / 2, 1 - targets)] == [1, 0.75, -3]
    assert explained_variance(targets, tensor([1.5, 1.5])) is None


def test_repeats_narrow_the_interval_only_as_far_as_tasks_end_alike():
    assert clustered_wilson([1, 0] * 10, 20) == clustered_wilson([1, 0] * 10, 100) == pytest.approx(wilson(10, 20))
    assert clustered_wilson([0.5] * 20, 40) == wilson(20, 40)
    assert [pass_at(k, 1, 4) for k in (1, 2, 4)] == [0.25, 0.5, 1]


def test_wilson_interval():
    assert wilson(50, 100) == pytest.approx((0.4038, 0.5962), abs=1e-4)
    assert wilson(0, 10) == pytest.approx((0, 0.2775), abs=1e-4)


def test_a_paired_interval_excludes_zero_only_with_evidence():
    def compare(gained, lost, same):
        return paired_difference(
            [False] * gained + [True] * (lost + same), [True] * gained + [False] * lost + [True] * same
        )

    clear, unclear, none = compare(20, 4, 176), compare(3, 0, 197), compare(0, 0, 200)
    assert (clear["gain"], clear["gained"], clear["lost"]) == (0.08, 20, 4)
    assert clear["ci95"] == pytest.approx([0.0319, 0.1265], abs=1e-3)
    assert clear["p"] < 0.01
    assert unclear["ci95"][0] < 0 < unclear["ci95"][1]
    assert none["ci95"][0] < 0 < none["ci95"][1]
