import copy
import functools
import itertools

import numpy as np
import pytest
import torch
from helpers import advance, differing, images, make, rows, tensors
from hypothesis import given
from hypothesis import strategies as st
from test_r3 import least_squares, matrix
from test_sac import policy

import zoo
from zoo.agents.core.seeds import seeded
from zoo.agents.nets.dense import Dense
from zoo.agents.r3_auto import BETAS, REFIT_RIDGE, Trial, moving, refit
from zoo.config.assembly import continual_config
from zoo.envs.streams import Stream
from zoo.training import launch
from zoo.training.progress import Progress


@functools.cache
def learned():
    """The state of a SAC that has learned a bandit, in which the best action is not linear."""
    agent = make(learning_rate=0.01, batch_size=64, initial_temperature=0.01)
    observation, action, reward, _, ended = agent.buffer.rows.split(agent.buffer.widths, -1)
    reward.copy_(-(action[:, :1] - (observation[:, :1].abs() - 1).tanh()).square())
    ended.fill_(1)
    return advance(agent, 200).state_dict()


def trained(**settings):
    agent = make("r3-auto", **{"reset_batch_size": 64} | settings)
    agent.load_state_dict(learned())
    return agent


@given(seed=st.integers(0, 1000), samples=st.integers(1, 30), dead=st.integers(0, 5))
def test_the_refit_is_the_least_squares_solution(seed, samples, dead):
    generator = torch.Generator().manual_seed(seed)
    head = Dense(5, 3, None, stack=(2,))
    head.redraw(generator)
    features, outputs = (torch.randn(2, samples, n, generator=generator) for n in (5, 3))
    features[..., :dead] = 0
    before = copy.deepcopy(head)
    with torch.no_grad():
        refit(head, features, outputs)
    for i in (0, 1):
        h = np.hstack([features[i].double(), np.ones((samples, 1))])
        pull = np.sqrt(REFIT_RIDGE * samples * np.mean(h**2)) * np.eye(5, 6)
        right = np.vstack([outputs[i], pull @ matrix(before, i).T])
        expected = np.linalg.lstsq(np.vstack([h, pull]), right, rcond=None)[0].T
        np.testing.assert_allclose(matrix(head, i), expected, atol=1e-4)


def plain_errors(agent, critics, generator):
    """r + γ (min Q(s′, a′) − α log π(a′|s′)) − Q(s, a), with `critics` for the next values."""
    s, a, r, following, ended = agent.buffer[torch.randint(100, (64,), generator=generator)]
    action, log_prob = policy(
        agent.actor.network(following), torch.randn(64, 2, generator=generator)
    )
    value = (
        torch.minimum(*critics(following, action))[:, 0] - agent.log_temperature.exp() * log_prob
    )
    return r + 0.99 * (1 - ended) * value - agent.critic.network(s, a)[..., 0]


@torch.no_grad()
def test_the_errors_follow_both_networks_but_keep_the_next_values_critics():
    agent = make("r3-auto", 5)
    critics, errors = agent.critic.network.frozen_copy(), agent.td_errors(64, seeded(0))
    for part in agent.parts:
        before = errors()
        part.network.redraw(seeded(1))
        torch.testing.assert_close(errors(), plain_errors(agent, critics, seeded(0)))
        assert not torch.allclose(errors(), before, atol=1e-3)


def test_a_distributional_critic_is_judged_by_its_mean():
    agent = make("r3-auto", 2, critic_output="categorical", bins=3, value_limit=4.0)
    agent.buffer.rows[:, -1] = 1  # Every transition ends an episode.
    head = agent.critic.network[-1]
    head.weight.data.zero_()
    head.bias.data[:] = torch.tensor([0.1, 0.2, 0.7]).log()
    rewards = agent.buffer[torch.randint(100, (9,), generator=seeded(0))].reward
    with torch.no_grad():
        errors = agent.td_errors(9, seeded(0))()
    torch.testing.assert_close(errors, (rewards - 2.4).expand(2, 9))


@torch.no_grad()
@pytest.mark.parametrize("budget", [0.02, 0.5])
def test_it_makes_r3s_reset_of_both_layers_at_the_largest_beta_within_the_budget(
    budget, monkeypatch
):
    monkeypatch.setattr(Trial, "refit", lambda trial: None)
    monkeypatch.setattr("zoo.agents.r3_auto.recycle", lambda *_: 0)
    agent, twin, old = trained(budget=budget), trained(), trained()
    beta = agent.intervene_now()["critic_beta"]
    assert BETAS[-1] < beta < BETAS[0]

    method = twin.methods[0]
    errors = twin.td_errors(64, method.reset_generator)
    first, inputs = errors(), [method.probe(part, 64).inputs for part in twin.parts]

    def share_added(beta):
        for part, was, x in zip(twin.parts, old.parts, inputs, strict=True):
            for depth, i in itertools.product((0, 1), (0, 1) if part.target else (...,)):
                weights = matrix(was.network[depth], i), matrix(was.initial[depth], i)
                seen = was.network[0](x)[i] if depth else x
                new = torch.tensor(least_squares(*weights, seen, beta, rescale=False))
                part.network[depth].weight[i], part.network[depth].bias[i] = new[:, :-1], new[:, -1]
        return np.mean((errors() - first).numpy() ** 2) / np.var(first.numpy(), axis=1).mean()

    assert all(share_added(larger) > budget for larger in BETAS[: BETAS.index(beta)])
    assert share_added(beta) <= budget
    for ours, theirs in zip(agent.parts, twin.parts, strict=True):
        torch.testing.assert_close(tensors(ours.network), tensors(theirs.network))


@pytest.mark.parametrize("factor", [1, 100])
def test_the_heads_are_refitted_unless_they_would_grow_by_more_than_was_given_back(factor):
    part, inputs = trained().actor, torch.randn(64, 3, generator=seeded(0))
    part.initial[-1].weight.copy_(part.network[-1].weight.data.mul_(factor))
    with torch.no_grad():
        wanted, trial = part.network(inputs), Trial(part, inputs)
        trial.move(BETAS[0])
        head, bare = part.network[-1].weight.clone(), part.network(inputs)
        trial.refit()
    assert torch.equal(part.network[-1].weight, head) == (factor > 1)
    assert ((part.network(inputs) - wanted).norm() < (bare - wanted).norm()) == (factor == 1)


@pytest.mark.parametrize("constant", [-30, 100])
def test_a_constant_added_to_every_reward_changes_nothing(constant):
    plain, shifted, valued = (trained(budget=0.1) for _ in range(3))
    for agent in (shifted, valued):
        agent.buffer.rows[:, 5] += constant
    valued.critic.network[-1].bias.data += constant  # These critics have learned it.
    report = plain.intervene_now()
    assert 0 < report["critic_share_moved"] < 0.9
    for agent in (shifted, valued):
        assert agent.intervene_now() == pytest.approx(report, abs=1e-4)
    valued.critic.network[-1].bias.data -= constant
    for parts in zip(plain.parts, shifted.parts, valued.parts, strict=True):
        for other in parts[1:]:
            ours, theirs = tensors(other.network), tensors(parts[0].network)
            torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=0)


def test_with_no_limit_the_layers_start_again_with_their_optimiser_and_targets():
    agent = trained(budget=1e12)
    for part in agent.parts:
        part.network[1].weight.data *= 3
    assert agent.intervene_now()["actor_beta"] == BETAS[0]
    for part in agent.parts:
        torch.testing.assert_close(tensors(part.network[:2]), tensors(part.initial[:2]))
        assert not part.optimizer.steps.any()
    assert not differing(tensors(agent.critic.target), tensors(agent.critic.network))


def test_the_critics_set_the_actors_beta_even_where_they_stay():
    agent, both = trained(networks="actor", budget=0.1), trained(budget=0.1)
    before, report = tensors(agent), agent.intervene_now()
    assert 0 < report["actor_beta"] == both.intervene_now()["actor_beta"] < BETAS[0]
    assert not [name for name in differing(before, tensors(agent)) if "critic" in name]


def test_it_treats_the_actor_beside_injected_critics():
    settings = {"r3-auto.networks": "actor", "r3-auto.period": 4, "injection-critic.period": 2}
    agent = make("r3-auto+injection-critic", 3, **settings)
    before, report = tensors(agent), agent.intervene_now(agent.methods[0])
    assert report["actor_share_moved"] > 0
    assert not [name for name in differing(before, tensors(agent)) if "critic" in name]


def test_where_no_beta_fits_dead_units_still_revive_and_the_outputs_stay(monkeypatch):
    monkeypatch.setattr("zoo.agents.r3_auto.BETAS", [1e3])
    agent = trained(budget=0.0, reset_batch_size=2048)
    network, inputs = agent.actor.network, agent.methods[0].probe(agent.actor, 256).inputs
    network[0].bias.data[0] = -1e6
    outputs, report = network(inputs), agent.intervene_now()
    assert report["actor_beta"] == report["actor_share_moved"] == 0 < report["actor_recycled"]
    assert network[0](inputs)[:, 0].any() and agent.actor.optimizer.steps.all()
    torch.testing.assert_close(network(inputs), outputs)


@pytest.mark.parametrize(("dense", "moved"), [(1, [2]), (2, [2, 3]), (3, [3, 4])])
def test_the_last_two_dense_layers_move_and_the_convolutions_stay(dense, moved):
    settings = {"data": images(), "tasks": 2, "epochs": 2, "train_size": 16, "device": "cpu"}
    config = continual_config("r3-auto", "continual-mnist", settings, {"hidden_layers": dense})
    network = launch.checked_job(config, Progress(quiet=True)).agent.parts[0].network
    assert [network.layers.index(layer) for layer in moving(network)] == moved


@pytest.mark.parametrize("changed", [True, False])
def test_it_forgets_freely_only_when_the_task_has_changed(changed, monkeypatch):
    if not changed:
        task = Stream.task
        monkeypatch.setattr(Stream, "task", lambda stream, _: task(stream, 0))
    settings = {"data": images(), "tasks": 2, "epochs": 300, "train_size": 48, "device": "cpu"}
    settings |= {"change": "random_labels", "optimizer": "adam", "hidden_units": 24}
    run = zoo.train_continual(
        "r3-auto", "permuted-mnist", batch_size=48, learning_rate=0.005, **settings
    )
    (row,) = rows(run, "interventions")
    assert (float(row["classifier_beta"]) == BETAS[0]) == changed
