"""The defining property of each method."""

import numpy as np
import pytest
import torch
from helpers import OF_ANY_INTERVENTION, advance, busy, differing, make, tensors

from zoo.agents import AGENTS
from zoo.agents.core.settings import NetworkSettings
from zoo.agents.nets.dense import Dense

INTERVENING = [name for name in AGENTS if "period" in busy(name)]
AT_EACH_STEP = ["cbp", "l2-init", "wasserstein", "spectral", "parseval", "weight-clip"]
X = {
    "actor": torch.linspace(-2, 2, 30).view(10, 3),
    "critic": torch.linspace(-2, 2, 50).view(10, 5),
}


def named(state, *starts):
    return {name: value for name, value in state.items() if name.startswith(starts)}


@pytest.mark.parametrize("agent", INTERVENING)
def test_until_its_first_intervention_an_agent_is_exactly_sac(agent):
    ours = make(agent, 12, **busy(agent))
    sac = make("sac", 12, hidden_layers=ours.settings.hidden_layers)
    shared = "actor", "critic", "log_temperature", "temperature_optimizer", "generator"
    assert not differing(named(tensors(ours), *shared), named(tensors(sac), *shared))
    changed = differing(tensors(advance(ours, 1)), tensors(advance(sac, 1)))
    assert any("/network/" in name for name in changed) and "generator/cpu" not in changed


@pytest.mark.parametrize("agent", [*INTERVENING, *AT_EACH_STEP])
@pytest.mark.parametrize(
    "network",
    [{"activation": "crelu", "layer_norm": True}, {"adalin": True, "activation": "tanh"}],
    ids=str,
)
@pytest.mark.slow
def test_every_method_works_with_other_activations(agent, network):
    ours = make(agent, 14, **busy(agent), **network)
    sac = make("sac", 14, hidden_layers=ours.settings.hidden_layers, **network)
    assert all(np.isfinite(list(ours.metrics().values())))
    assert any("/network/" in name for name in differing(tensors(ours), tensors(sac)))


def test_nothing_of_the_networks_or_of_adam_survives_an_sr_sac_reset():
    options = {"layer_norm": True, "adalin": True, "initial_temperature": 0.5}
    first, second = make("sr-sac", 3, **options), make("sr-sac", 9, **options)
    before = tensors(second)
    first.intervene_now()
    second.intervene_now()
    after = tensors(second)
    assert differing(tensors(first), after) == {
        "updates",
        "methods/0/last_intervention",
        "latest",
        "generator/cpu",
    }
    assert not differing(named(before, "buffer"), named(after, "buffer"))
    assert not any(value.any() for name, value in after.items() if "optimizer" in name)
    assert not differing(tensors(second.critic.network), tensors(second.critic.target))
    assert not torch.equal(second.actor.network[0].weight, second.actor.initial[0].weight)
    assert second.log_temperature.exp().item() == pytest.approx(0.5)


def test_layer_reset_touches_only_the_last_two_layers():
    agent = make("layer-reset", 5)
    before = tensors(agent)
    agent.intervene_now()
    changed = differing(before, tensors(agent)) - OF_ANY_INTERVENTION
    places = (
        "actor/network",
        "actor/optimizer",
        "critic/network",
        "critic/optimizer",
        "critic/target",
    )
    assert {name.split(".")[0] for name in changed} == {f"{p}/{i}" for p in places for i in (1, 2)}
    assert torch.equal(agent.critic.network[1].weight, agent.critic.target[1].weight)


def test_shrink_and_perturb_mixes_in_a_fifth_of_a_fresh_draw():
    agent = make("shrink-perturb", 5)
    layer = agent.actor.network[1]
    weight, bias = layer.weight.detach().clone(), layer.bias.detach().clone()
    agent.intervene_now()
    draw = (layer.weight - 0.8 * weight) / 0.2
    torch.testing.assert_close(draw @ draw.T, 2 * torch.eye(16), atol=1e-4, rtol=0)
    torch.testing.assert_close(layer.bias, 0.8 * bias)
    assert not torch.allclose(draw, agent.actor.initial[1].weight, atol=0.1)


def test_redo_changes_only_the_dormant_units_rows_columns_and_moments():
    agent = make("redo", 20, networks="critic")
    dead = {0: [3], 1: [5, 7]}  # by layer, in the second critic alone
    with torch.no_grad():
        for index, units in dead.items():
            agent.critic.network[index].bias.fill_(3 if index == 0 else 40)[1, units] = -1e3
    before, outputs = tensors(agent), agent.critic.network(X["critic"])
    assert agent.intervene_now() == {"critic_recycled": 3}
    expected = {}
    for index in range(3):
        incoming = torch.zeros_like(before[f"critic/network/{index}.bias"], dtype=torch.bool)
        incoming[1, dead.get(index, [])] = True
        outgoing = torch.zeros_like(before[f"critic/network/{index}.weight"], dtype=torch.bool)
        outgoing[1, :, dead.get(index - 1, [])] = True
        assert not agent.critic.network[index].weight[outgoing].any()
        for name, mask in {"weight": incoming[..., None] | outgoing, "bias": incoming}.items():
            key = f"critic/network/{index}.{name}"
            assert torch.equal(tensors(agent)[key] != before[key], mask)
            for moment in ("mean", "square"):
                key = f"critic/optimizer/{index}.{name}/{moment}"
                expected[key] = before[key].masked_fill(mask, 0)
    changed = differing({**before, **expected}, tensors(agent))
    assert {n for n in changed if "critic/network" not in n} == OF_ANY_INTERVENTION
    torch.testing.assert_close(agent.critic.network(X["critic"]), outputs)


def test_redo_at_threshold_zero_keeps_the_outputs_on_its_batch():
    agent, twin = (make("redo", 100, learning_rate=0.03) for _ in range(2))
    inputs = twin.probe(twin.actor, 256).inputs
    assert agent.intervene_now()["actor_recycled"] > 0
    torch.testing.assert_close(agent.actor.network(inputs), twin.actor.network(inputs))


def test_redo_cuts_both_halves_of_a_crelu_unit():
    agent = make("redo", activation="crelu")
    with torch.no_grad():
        agent.actor.network[0].weight[2] = 0
    agent.intervene_now()
    assert (agent.actor.network[1].weight == 0).all(0).nonzero().flatten().tolist() == [2, 18]


@pytest.mark.parametrize("inputs", [3, 40])
def test_recycled_rows_are_distributed_like_initial_ones(inputs):
    layer, generator = Dense(inputs, 16, NetworkSettings()), torch.Generator().manual_seed(0)
    layer.redraw(generator)
    rows = layer.fresh_rows(4000, generator)
    assert rows.square().mean().item() == pytest.approx(
        layer.weight.square().mean().item(), rel=0.05
    )


@pytest.mark.parametrize("which", ["actor", "critic", "both"])
def test_injection_leaves_online_and_target_outputs_unchanged(which):
    agent = make(f"injection-{which}", 10)
    networks = [(agent.actor.network, X["actor"])]
    networks += [(network, X["critic"]) for network in (agent.critic.network, agent.critic.target)]
    before = [network(x) for network, x in networks]
    agent.intervene_now()
    assert all(torch.equal(net(x), old) for (net, x), old in zip(networks, before, strict=True))
    injected = [hasattr(network[-1], "new") for network, _ in networks]
    assert injected == [which != "critic", which != "actor", which != "actor"]


def test_after_injection_only_the_encoder_and_the_new_head_learn_and_the_target_follows():
    agent = make("injection-both", 10)
    encoder = named(tensors(agent), "critic/optimizer/0", "critic/optimizer/1")
    agent.intervene_now()
    before = tensors(agent)
    assert not differing(encoder, named(before, "critic/optimizer/0", "critic/optimizer/1"))
    after = tensors(advance(agent, 1))
    changed = named(dict.fromkeys(differing(before, after)), "critic/network")
    assert {name.split("/")[2].rsplit(".", 2)[0] for name in changed} == {"0", "1", "2.new"}
    assert after["critic/optimizer/0.weight/step"] == 11
    assert after["critic/optimizer/2.new.0.weight/step"] == 1
    start, online = before["critic/network/2.new.1.bias"], after["critic/network/2.new.1.bias"]
    expected = 0.995 * start + 0.005 * online
    torch.testing.assert_close(after["critic/target/2.new.1.bias"], expected, rtol=1e-4, atol=0)


def test_gradients_pass_through_all_three_heads():
    agent = make("injection-critic", 10, activation="tanh", learning_rate=0.05, period=3)
    critic, x = agent.critic.network, X["critic"].clone().requires_grad_()
    direction, h = torch.eye(5)[4], 1e-2  # along an action
    numeric = (critic(x + h * direction) - critic(x - h * direction)).sum((0, 2)) / (2 * h)
    gradient = torch.autograd.grad(critic(x).sum(), x)[0][:, 4]
    torch.testing.assert_close(gradient, numeric, atol=2e-3, rtol=1e-2)
    assert list(agent.methods[0].schedule) == [3]


def penalty_gradient(agent):
    """The gradient on the critics' middle layer for a zero loss, read from Adam's first moment."""
    agent.descend(agent.critic, 0 * agent.critic.network(X["critic"]).sum())
    return agent.critic.optimizer.state()["1.weight"]["mean"] / 0.1


def test_l2_init_pulls_toward_the_initial_weights():
    agent, shift = make("l2-init", strength=0.3), torch.randn(2, 16, 16)
    agent.critic.network[1].weight.data += shift
    torch.testing.assert_close(penalty_gradient(agent), 2 * 0.3 * shift)


def test_wasserstein_pulls_each_weight_toward_the_initial_one_of_its_rank():
    agent = make("wasserstein", strength=0.3)
    weight = agent.critic.network[1].weight.data
    initial = np.sort(weight.flatten(1).numpy())
    values = np.random.default_rng(0).normal(size=(2, 256)).astype(np.float32)
    weight.copy_(torch.tensor(values).view(2, 16, 16))
    expected = 2 * 0.3 * (values - np.take_along_axis(initial, values.argsort().argsort(), 1))
    np.testing.assert_allclose(penalty_gradient(agent).flatten(1), expected, atol=1e-5)


def test_wasserstein_does_not_mind_a_shuffle():
    agent = make("wasserstein", strength=0.3)
    weight = agent.critic.network[1].weight.data
    weight.copy_(weight.flip(1, 2))
    assert not penalty_gradient(agent).any()


def test_cbp_tracks_activation_times_outgoing_weight():
    agent = make("cbp")
    expected = torch.zeros(2, 16)
    for _ in range(3):
        first = agent.critic.network.frozen_copy()[0]
        batch = advance(agent, 1).buffer[agent.indices]
        activity = first(torch.cat([batch.observation, batch.action], 1)).abs().mean(1)
        expected = 0.99 * expected + 0.01 * activity * agent.critic.network[1].weight.abs().sum(1)
    torch.testing.assert_close(agent.methods[0].ledgers["critic"][0].utility, expected)


def test_cbp_replaces_the_least_useful_unit_once_it_is_mature():
    agent = make("cbp", maturity=5, replacement_rate=1 / 16, networks="actor")
    agent.actor.network[0].bias.data[:] = 3
    agent.actor.network[0].bias.data[9] = -1e3
    assert advance(agent, 5).counts() == {"actor_replaced": 0}
    assert advance(agent, 1).counts() == {"actor_replaced": 2}  # one in each layer
    assert (agent.actor.network[0].bias == 0).nonzero().item() == 9
    assert not agent.actor.network[1].weight[:, 9].any()
    advance(agent, 2)  # The new unit is still the least useful, but it is young.
    assert agent.methods[0].ledgers["actor"][0].born.sort().values[-2:].tolist() == [6, 8]


def test_cbp_replaces_at_its_rate():
    agent = make("cbp", 200, maturity=0, replacement_rate=0.01, networks="critic")
    assert agent.counts()["critic_replaced"] == pytest.approx(200 * 0.01 * 16 * 4, abs=4)
