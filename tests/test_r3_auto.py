import copy
import functools

import numpy as np
import pytest
import torch
from helpers import advance, differing, images, make, rows, tensors
from hypothesis import given
from hypothesis import strategies as st
from test_r3 import least_squares, matrix
from torch.distributions import Uniform

import zoo
from zoo.agents.core.recycle import dormant, recycle
from zoo.agents.nets.dense import Dense
from zoo.agents.r3_auto import BETAS, REFIT_RIDGE, refit
from zoo.envs.streams import Stream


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
        pull = np.sqrt(REFIT_RIDGE * samples * np.mean(h**2)) * np.eye(6)
        right = np.vstack([outputs[i], pull @ matrix(before, i).T])
        expected = np.linalg.lstsq(np.vstack([h, pull]), right, rcond=None)[0].T
        np.testing.assert_allclose(matrix(head, i), expected, atol=1e-4)


@pytest.mark.parametrize("network", ["actor", "critic"])
def test_it_makes_r3s_reset_at_the_largest_beta_that_the_budget_allows(network):
    settings = {"networks": network, "budget": 0.05, "actor_budget": 0.01}
    agent, twin = trained(**settings), trained(**settings)
    beta = agent.intervene_now()[f"{network}_beta"]
    assert BETAS[-1] < beta < BETAS[0]

    part, ours = getattr(twin, network), getattr(agent, network).network
    if network == "critic":
        assert not twin.diverged(part, 64, twin.reset_generator)  # This draws a batch too.
    inputs, loss = twin.probe(part, 64).inputs, twin.probe(part, 64).loss
    outputs, before = part.network(inputs).detach(), loss().item()
    recycle(part, dormant(part.network, inputs, 0), twin.reset_generator)
    old = part.network.frozen_copy()
    allowed = before + abs(before) * (0.01 if network == "actor" else 0.05)
    members = (0, 1) if network == "critic" else (...,)

    def solution(i, beta):
        reference = matrix(part.initial[1], i)
        return least_squares(matrix(old[1], i), reference, old[0](inputs)[i], beta, rescale=False)

    for i in members:
        np.testing.assert_allclose(matrix(ours[1], i), solution(i, beta), atol=1e-5)
    part.network.load_state_dict(ours.state_dict())
    assert loss() <= allowed
    for larger in BETAS[: BETAS.index(beta)]:
        part.network.load_state_dict(old.state_dict())
        for i in members:
            weights = torch.tensor(solution(i, larger))
            part.network[1].weight.data[i], part.network[1].bias.data[i] = (
                weights[:, :-1],
                weights[:, -1],
            )
        assert loss() > allowed
        with torch.no_grad():
            refit(part.network[2], part.network[1](old[0](inputs)), outputs)
        assert loss() > allowed


def test_a_larger_budget_moves_further():
    reports = [trained(budget=b, actor_budget=b).intervene_now() for b in (0.01, 1e9)]
    for name in ("actor", "critic"):
        tight, loose = (report[f"{name}_share_moved"] for report in reports)
        assert 0 < tight < 0.95 < loose and reports[1][f"{name}_beta"] == BETAS[0]


def test_with_no_limit_the_layer_returns_to_its_initial_weights_at_their_own_norm():
    agent = trained(budget=1e9, actor_budget=1e9)
    for part in agent.parts:
        part.network[1].weight.data *= 3
    agent.intervene_now()
    for part in agent.parts:
        torch.testing.assert_close(part.network[1].weight, part.initial[1].weight)


def test_where_no_beta_fits_dead_units_still_revive_and_the_outputs_stay(monkeypatch):
    monkeypatch.setattr("zoo.agents.r3_auto.BETAS", [1e3])
    agent = trained(networks="actor", actor_budget=0.0, reset_batch_size=2048)
    network, inputs = agent.actor.network, agent.methods[0].probe(agent.actor, 256).inputs
    network[0].bias.data[0] = -1e6
    outputs, before = network(inputs), tensors(agent)
    report = agent.intervene_now()
    assert report["actor_beta"] == report["actor_share_moved"] == 0 < report["actor_recycled"]
    assert network[0](inputs)[:, 0].any()
    torch.testing.assert_close(network(inputs), outputs)
    assert not [name for name in differing(before, tensors(agent)) if "critic" in name]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("share", [0.99, 1.01])
def test_it_starts_again_only_beyond_twice_the_largest_possible_value(share, sign):
    agent = trained(discount=0.9, initial_temperature=0.5)
    agent.buffer.rewards[3] = -40
    best_step = 40 + 0.5 * Uniform(-torch.ones(agent.action_size), 1.0).entropy().sum()
    head = agent.critic.network[-1]
    head.weight.data.zero_()
    head.bias.data.fill_(sign * share * 2 * sum(best_step * 0.9**t for t in range(200)))
    report = agent.intervene_now()
    assert (report == {"restarted": 1}) == (share > 1) == (not head.bias.any())
    if share > 1:
        assert agent.log_temperature.exp().item() == pytest.approx(0.5)
        assert not any(part.optimizer.steps.any() for part in agent.parts)
        assert torch.equal(agent.critic.target[-1].weight, head.weight)


def test_the_initial_values_do_not_count_as_diverged_where_rewards_are_sparse():
    agent = make("r3-auto", initial_temperature=1e-6)
    agent.buffer.rewards.zero_()
    agent.update()
    agent.critic.network.load_state_dict(agent.critic.initial.state_dict())
    assert "restarted" not in agent.intervene_now()


def test_diverged_critics_that_it_may_not_reset_do_not_restart_the_actor():
    agent = trained(networks="actor")
    agent.critic.network[-1].bias.data.fill_(1e9)
    assert "restarted" not in agent.intervene_now()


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
