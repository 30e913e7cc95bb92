"""Returns of several steps, and running normalisation."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import TOY, differing, make, saved, tensors, train
from hypothesis import given
from hypothesis import strategies as st

import zoo
from zoo.agents.modern import ModernSAC
from zoo.agents.sac import SAC

TINY = {"hidden_units": 4, "batch_size": 4, "compile": False}
EPISODES = st.lists(
    st.tuples(st.integers(1, 6), st.sampled_from(["terminated", "told", "untold"])),
    min_size=1,
    max_size=6,
)


def play(agent, episodes):
    """Gives each episode's (state, reward) pairs. After a `told` end the state stays as it is."""
    state, played = 0, []
    for length, end in episodes:
        played.append([])
        for step in range(length):
            reward = np.sin(state) * 10
            agent.store(
                [state], [0], reward, [state + 1], end == "terminated" and step == length - 1
            )
            played[-1].append((state, reward))
            state += 1
        state += end == "untold"
        if end == "told":
            agent.episode_ended()
    return played


@given(episodes=EPISODES, n=st.integers(2, 4), size=st.integers(1, 30), other=st.integers(1, 30))
def test_returns_stop_where_an_episode_or_the_buffer_ends(episodes, n, size, other):
    first, second = (
        ModernSAC(1, 1, ModernSAC.Settings(n_step=n, buffer_size=x, discount=0.9, **TINY))
        for x in (size, other)
    )
    expected = {}
    for episode, (_, end) in zip(play(first, episodes), episodes, strict=True):
        for index, (state, _) in enumerate(episode):
            ahead = episode[index : index + n]
            over = end == "terminated" and ahead[-1] == episode[-1]
            total = sum(0.9**k * reward for k, (_, reward) in enumerate(ahead))
            expected[state] = total, state + len(ahead), 0 if over else 0.9 ** len(ahead)
    second.load_state_dict(first.state_dict())
    for buffer in (first.buffer, second.buffer):
        state, _, reward, following, ended = buffer[torch.arange(len(buffer))]
        found = torch.stack([reward, following[:, 0], 0.9 * (1 - ended)], 1)
        np.testing.assert_allclose(found, [expected[x] for x in state[:, 0].tolist()], atol=1e-5)


def test_the_runner_cuts_returns_at_time_limits_and_tasks_where_no_observation_shows_them():
    def constant():
        env = gym.make(TOY)
        return gym.wrappers.TransformObservation(env, lambda x: 0 * x, env.observation_space)

    run = train(env=constant, n_step=3, task_steps=20, task_keeps_buffer=True)
    ends = saved(run)["agent"]["buffer"]["terminated"][:, 0].nonzero()[:, 0] + 1
    assert ends.tolist() == [7, 14, 20, 27, 34, 40]


@given(episodes=EPISODES, limit=st.sampled_from([0.5, 5]))
def test_rewards_are_divided_by_the_spread_of_the_return_or_by_its_bound(episodes, limit):
    settings = ModernSAC.Settings(scale_rewards=True, value_limit=limit, discount=0.9, **TINY)
    agent = ModernSAC(1, 1, settings)
    played = play(agent, [(6, "told"), *episodes])
    returns = [
        sum(0.9 ** (step - k) * episode[k][1] for k in range(step + 1))
        for episode in played
        for step in range(len(episode))
    ]
    unit = max(np.std(returns), np.abs(returns).max() / limit)
    rewards = [reward / unit for episode in played for _, reward in episode]
    found = agent.buffer[torch.arange(len(rewards))].reward
    np.testing.assert_allclose(found, rewards, rtol=1e-3, atol=1e-6)


def test_normalisation_is_saved_with_the_policy_and_frozen_in_evaluation():
    run = train(normalize_observations=True, snapshot_every=40)
    seen = saved(run)["agent"]["buffer"]["observation"]
    for policy in map(zoo.load, [run, *run.glob("snapshots/*.pt")]):
        before, x = tensors(policy.agent), torch.tensor([1.0, 2, 3])
        head = policy.agent.actor.network((x - seen.mean(0)) / seen.std(0, correction=0))
        assert policy.agent.act(x.numpy(), True) == pytest.approx(head[0].tanh().item(), abs=1e-4)
        assert not differing(before, tensors(policy.agent))


def test_at_their_defaults_these_settings_leave_sac_as_it_is():
    ours, plain = make(updates=5), make(SAC, updates=5)
    assert type(ours) is ModernSAC and not differing(tensors(ours), tensors(plain))
