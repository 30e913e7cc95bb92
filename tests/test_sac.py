"""SAC against a plain implementation that shares no code with it."""

import copy

import numpy as np
import pytest
import torch
from helpers import advance, differing, make, tensors
from hypothesis import given
from hypothesis import strategies as st
from torch import distributions, nn

from zoo.agents.core.buffer import ReplayBuffer
from zoo.agents.sac import SAC, squashed_gaussian

ACTIVATIONS = {"relu": nn.ReLU, "leaky_relu": nn.LeakyReLU, "tanh": nn.Tanh, "gelu": nn.GELU}


def plain(network, settings, index=...):
    """One network of a stack, as an nn.Sequential in float64."""
    modules = []
    for layer in network.layers:
        linear = nn.Linear(*reversed(layer.weight[index].shape))
        linear.load_state_dict({"weight": layer.weight[index], "bias": layer.bias[index]})
        modules.append(linear)
        if layer.hidden:
            modules += [nn.LayerNorm(layer.units)] * settings.layer_norm
            modules.append(ACTIVATIONS[settings.activation]())
    return nn.Sequential(*modules).double()


def policy(head, noise):
    mean, raw = head.chunk(2, -1)
    normal = distributions.Normal(mean, (-10 + 12 * (raw.tanh() + 1) / 2).exp())
    tanh = distributions.TanhTransform(cache_size=1)
    action = tanh(normal.loc + normal.scale * noise)
    return action, distributions.TransformedDistribution(normal, [tanh]).log_prob(action).sum(-1)


class PlainSAC:
    def __init__(self, agent):
        s = agent.settings
        self.actor = plain(agent.actor.network, s)
        self.critics = nn.ModuleList(plain(agent.critic.network, s, index) for index in (0, 1))
        self.targets = copy.deepcopy(self.critics)
        self.log_temperature = torch.zeros((), dtype=torch.double, requires_grad=True)
        options = {"lr": 3e-4, "betas": (0.9, 0.999), "eps": s.adam_eps}
        decay = {"weight_decay": s.weight_decay, "decoupled_weight_decay": True}
        self.actor_adam = torch.optim.Adam(self.actor.parameters(), **options, **decay)
        self.critic_adam = torch.optim.Adam(self.critics.parameters(), **options, **decay)
        self.temperature_adam = torch.optim.Adam([self.log_temperature], **options)

    def update(self, rows, noise):
        state, action, reward, following, done = rows.split([3, 2, 1, 3, 1], -1)
        temperature = self.log_temperature.exp()

        def smaller(critics, state, action):
            return torch.cat([q(torch.cat([state, action], 1)) for q in critics], 1).min(1).values

        def step(adam, loss):
            adam.zero_grad()
            loss.backward()
            adam.step()
            return loss.item()

        with torch.no_grad():
            next_action, log_prob = policy(self.actor(following), noise[0])
            value = smaller(self.targets, following, next_action) - temperature * log_prob
            y = reward + 0.99 * (1 - done) * value[:, None]
        errors = [nn.MSELoss()(q(torch.cat([state, action], 1)), y) for q in self.critics]
        critic_loss = step(self.critic_adam, sum(errors))
        for target, online in zip(
            self.targets.parameters(), self.critics.parameters(), strict=True
        ):
            target.data = 0.995 * target.data + 0.005 * online.data
        action, log_prob = policy(self.actor(state), noise[1])
        objective = temperature.detach() * log_prob - smaller(self.critics, state, action)
        actor_loss = step(self.actor_adam, objective.mean())
        step(self.temperature_adam, temperature * (-log_prob.mean().detach() + 2 / 2))
        return critic_loss, actor_loss


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"compile": True},
        {"adam_eps": 1e-8, "activation": "tanh"},
        {"layer_norm": True, "weight_decay": 0.5, "activation": "leaky_relu"},
        {"hidden_layers": 3, "activation": "gelu"},
    ],
    ids=str,
)
def test_updates_equal_a_plain_implementation(settings, device):
    agent = make(device=device, **settings)
    reference = PlainSAC(agent)
    for _ in range(5):
        agent.update()
        rows = agent.buffer.rows[agent.indices].cpu().double()
        losses = reference.update(rows, agent.noise.cpu().double())
        figures = agent.metrics()
        assert (figures["critic_loss"], figures["actor_loss"]) == pytest.approx(losses, rel=1e-4)
    assert bool(agent.compiler.compiled) == settings.get("compile", False)
    pairs = [(agent.actor.network, ..., reference.actor)]
    pairs += [(agent.critic.network, i, reference.critics[i]) for i in (0, 1)]
    pairs += [(agent.critic.target, i, reference.targets[i]) for i in (0, 1)]
    for network, index, expected in pairs:
        for ours, theirs in zip(
            network.layers, expected[:: 2 + agent.settings.layer_norm], strict=True
        ):
            for name in ("weight", "bias"):  # One step of Adam is 3e-4, and one of a target 1.5e-6.
                actual = getattr(ours, name)[index].cpu().double()
                torch.testing.assert_close(actual, getattr(theirs, name), rtol=0, atol=1e-6)
    assert agent.log_temperature.item() == pytest.approx(reference.log_temperature.item(), rel=1e-4)


@given(st.floats(-50, 50), st.floats(-50, 50), st.floats(-4, 4))
def test_the_log_probability_is_that_of_a_tanh_transformed_normal(mean, raw, noise):
    head, noise = torch.tensor([[mean, raw]]).double(), torch.tensor([[noise]]).double()
    torch.testing.assert_close(squashed_gaussian(head, noise), policy(head, noise))


@pytest.mark.parametrize("mean", [-50.0, 50.0])
def test_a_saturated_tanh_has_a_finite_log_probability_and_gradient(mean):
    head = torch.tensor([[mean, mean]], requires_grad=True)
    log_prob = squashed_gaussian(head, torch.ones(1, 1))[1]
    assert log_prob.isfinite() and torch.autograd.grad(log_prob, head)[0].isfinite().all()


def test_weights_start_orthogonal_with_the_published_gains():
    agent = make()
    mean, log_std = agent.actor.network[-1].weight.chunk(2)
    first, second = agent.critic.network[1].weight
    for matrix, squared_gain in [(mean, 2), (log_std, 1), (first, 2), (second, 2)]:
        torch.testing.assert_close(matrix @ matrix.T, squared_gain * torch.eye(len(matrix)))
    assert not torch.equal(first, second)
    assert not any(layer.bias.any() for part in agent.parts for layer in part.network.layers)


def test_agents_in_one_process_disturb_neither_each_other_nor_the_global_generator():
    alone, before = tensors(make(updates=4, adalin=True)), torch.get_rng_state()
    first, second = make(adalin=True), make(seed=1)
    for _ in range(4):
        first.update()
        second.update()
    assert not differing(alone, tensors(first))
    assert torch.equal(before, torch.get_rng_state())


def test_the_moments_of_dead_units_never_become_denormal():
    agent = make(updates=2, adam_beta1=0.1)
    with torch.no_grad():
        agent.actor.network[0].bias[0] = -1e3
    mean = agent.actor.optimizer.state()["0.weight"]["mean"]
    assert mean[0].all()
    for _ in range(50):
        advance(agent, 1)
        assert ((mean == 0) | (mean.abs() >= torch.finfo().tiny)).all()
    assert not mean[0].any()


def test_an_update_needs_a_transition():
    with pytest.raises(RuntimeError, match="store a transition"):
        SAC(3, 1, SAC.Settings(compile=False)).update()


@given(st.integers(1, 9), st.integers(1, 30), st.integers(1, 12))
def test_the_buffer_keeps_the_newest_transitions_through_a_change_of_size(first, added, second):
    buffer, other = (ReplayBuffer(size, 1, 1, torch.device("cpu")) for size in (first, second))
    for number in range(added):
        buffer.add(np.zeros(1), np.zeros(1), number, np.zeros(1), False)
    other.load_state_dict(buffer.state_dict())
    other.add([0], [0], added, [0], False)
    kept = sorted(other[torch.arange(len(other))].reward.tolist())
    assert kept == [*list(range(added))[-first:], added][-second:]
