"""The baselines against plain implementations in float64, which share only their weights."""

import copy
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import (
    TOY,
    advance,
    assert_same_run,
    busy,
    cli,
    differing,
    make,
    quick_only,
    refused,
    rows,
    tensors,
    train,
    train_with_crashes,
)
from test_sac import policy
from torch.nn import functional as F

import zoo
from zoo.agents import AGENTS, BASELINES
from zoo.agents.nets.modes import Renormed, mode
from zoo.config import catalog, yamlfile
from zoo.config.config import Schema, TrainConfig

NARROW = {"actor_units": 12, "bins": 11}


class Weights:
    """One network of a stack. Calling it applies the linear map of that name."""

    def __init__(self, network, index=...):
        found = {**dict(network.named_buffers()), **dict(network.named_parameters())}
        self.of = {k: v.detach().cpu().double() for k, v in found.items() if v.ndim}
        self.of = {k: v[index] for k, v in self.of.items() if k != "observation_units"}

    def __call__(self, name, x):
        return F.linear(x, self.of[f"{name}.weight"], self.of[f"{name}.bias"])

    def norm(self, name, x, eps=1e-5):
        return F.layer_norm(x, x.shape[-1:], self.of[f"{name}scale"], self.of[f"{name}shift"], eps)

    def blocks(self):
        return sorted({key.split(".")[0] for key in self.of if ".inner." in key})


def redq(w, x, training):
    return w("2", w("1", w("0", x).relu()).relu())


def droq(w, x, training):
    if "0.scale" not in w.of:
        return redq(w, x, training)
    for name in "01":
        x = w(name, x)
        units, samples = w.of[f"{name}.noise"].float().split([x.shape[1], len(x)])
        x = w.norm(f"{name}.", x * ((samples[:, None] + units) % 1 >= 0.25) / 0.75).relu()
    return w("2", x)


def crossq(w, x, training):
    for name in "012":
        keys = "mean", "variance", "input_scale", "input_shift"
        x = F.batch_norm(x, *(w.of[f"{name}.{key}"].clone() for key in keys), training, eps=1e-3)
        x = w(name, x) if name == "2" else w(name, x).relu()
    return x


def simba(w, x, training):
    x = w("0", x)
    for b in w.blocks():
        x = x + w(f"{b}.outer", w(f"{b}.inner", w.norm(f"{b}.inner.input_", x, 1e-6)).relu())
    last = len(w.blocks()) + 1
    return w(last, w.norm(f"{last}.input_", x, 1e-6))


def simba_v2(w, x, training):
    def linear(name, x):
        return x @ w.of[f"{name}.weight"].T

    x = F.normalize(torch.cat([x, torch.full((len(x), 1), 3)], 1))
    x = F.normalize(linear("0", x) * w.of["0.gain"])
    for b in w.blocks():
        h = (linear(f"{b}.inner", x) * w.of[f"{b}.inner.gain"]).relu() + 1e-8
        alpha = w.of[f"{b}.outer.gain"] * math.sqrt(x.shape[1]) / (len(w.blocks()) + 1)
        x = F.normalize(torch.lerp(x, F.normalize(linear(f"{b}.outer", h)), alpha))
    heads = sorted(key.removesuffix(".0.gain") for key in w.of if key.endswith(".0.gain"))
    return torch.cat([w(f"{h}.1", linear(f"{h}.0", x) * w.of[f"{h}.0.gain"]) for h in heads], 1)


def bro(w, x, training):
    x = w.norm("0.", w("0", x)).relu()
    for b in w.blocks():
        h = w.norm(f"{b}.inner.", w(f"{b}.inner", x)).relu()
        x = x + w.norm(f"{b}.outer.", w(f"{b}.outer", h))
    return w(len(w.blocks()) + 1, x)


FORWARD = {f.__name__.replace("_", "-"): f for f in (redq, droq, crossq, simba, simba_v2, bro)}
ATOMS = torch.linspace(-5, 5, 11).double()


def critics(name, network, state, action, training=False):
    x = torch.cat([state, action], 1)
    return [FORWARD[name](Weights(network, i), x, training) for i in range(network.stack[0])]


def cross_entropy(logits, chances, moved):
    target = torch.zeros_like(chances)
    for sample, atom in np.ndindex(*chances.shape):
        place = float(moved[sample, atom].clamp(-5, 5)) + 5
        low = min(math.floor(place), 9)
        target[sample, low] += chances[sample, atom] * (low + 1 - place)
        target[sample, low + 1] += chances[sample, atom] * (place - low)
    return F.cross_entropy(logits, target)


def quantile_huber(quantiles, targets):
    total = 0
    for index, quantile in enumerate(quantiles.T):
        error = targets - quantile[:, None]
        huber = torch.where(error.abs() <= 1, error**2 / 2, error.abs() - 0.5)
        total += (((index + 0.5) / 11 - (error < 0).double()).abs() * huber).mean()
    return total


def sampled(agent):
    """The latest batch, normalised by all that was stored."""
    stored = agent.buffer.rows[: len(agent.buffer)].cpu().double()
    state, action, reward, following, done = stored[agent.indices.cpu()].split([3, 2, 1, 3, 1], 1)
    if agent.settings.normalize_observations:
        mean, deviation = stored[:, :3].mean(0), stored[:, :3].std(0, correction=0)
        state, following = (state - mean) / deviation, (following - mean) / deviation
    if agent.settings.scale_rewards:  # Each of these transitions is an episode.
        reward = reward / max(stored[:, 5].std(correction=0), stored[:, 5].abs().max() / 5)
    return state, action, reward, following, done


def critic_loss(name, before, after):
    state, action, reward, following, done = sampled(after)
    head = FORWARD[name](Weights(before.actor.network), following, False)
    next_action, log_prob = policy(head, after.noise[0].cpu().double())
    bonus = -before.log_temperature.exp().item() * log_prob[:, None]
    if name == "crossq":
        both = torch.cat([state, following]), torch.cat([action, next_action])
        pairs = (x.chunk(2) for x in critics(name, before.critic.network, *both, True))
        now, later = zip(*pairs, strict=True)
    else:
        now = critics(name, before.critic.network, state, action)
        later = critics(name, before.critic.target, following, next_action)

    def target(value):
        return reward + 0.99 * (1 - done) * (value + bonus)

    if name == "simba-v2":
        first, second = (x.softmax(1) for x in later)
        lower = torch.where((first @ ATOMS < second @ ATOMS)[:, None], first, second)
        return sum(cross_entropy(logits, lower, target(ATOMS)) for logits in now)
    if name == "bro":
        return sum(quantile_huber(x, target((later[0] + later[1]) / 2)) for x in now)
    first, second = (later[i] for i in (after.subset.tolist() if name == "redq" else (0, 1)))
    return sum(F.mse_loss(q, target(torch.minimum(first, second))) for q in now)


def actor_loss(name, before, after):
    state = sampled(after)[0]
    head = FORWARD[name](Weights(before.actor.network), state, True)
    action, log_prob = policy(head, after.noise[1].cpu().double())
    outputs = critics(name, after.critic.network, state, action)
    q = torch.stack([x.softmax(1) @ ATOMS if name == "simba-v2" else x.mean(1) for x in outputs])
    q = q.mean(0) if name in ("redq", "droq", "bro") else q.min(0).values
    return (before.log_temperature.exp().item() * log_prob - q).mean()


def snapshot(agent):
    held = copy.copy(agent)
    held.actor, held.critic = copy.deepcopy(agent.actor), copy.deepcopy(agent.critic)
    held.log_temperature = agent.log_temperature.detach().clone()
    return held


def small(name, **settings):
    own = {"critic_dropout": 0.25} if name.startswith("droq") else {}
    return make(name, **NARROW | own | settings)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", BASELINES)
def test_the_losses_equal_a_plain_implementation(name, compiled, device):
    delay = 1 if name in ("simba", "simba-v2", "bro") else 2
    agent = small(name, device=device, compile=compiled, learning_rate=0.01, actor_delay=delay)
    for update in range(1, 7):
        before = snapshot(agent)
        agent.update()
        if name == "droq":  # The update drew the masks, and then averaged the targets' too.
            for index in (0, 1):
                noise = before.critic.network[index].noise = agent.critic.network[index].noise
                averaged = agent.critic.target[index].noise
                before.critic.target[index].noise = (averaged - 0.005 * noise) / 0.995
        figures = agent.metrics()
        expected = critic_loss(name, before, agent).item()
        assert figures["critic_loss"] == pytest.approx(expected, rel=2e-4)
        moved = differing(tensors(before.actor.network), tensors(agent.actor.network))
        assert bool(moved) == (update % delay == 0)
        if moved:
            expected = actor_loss(name, before, agent).item()
            assert figures["actor_loss"] == pytest.approx(expected, rel=2e-4, abs=2e-5)
    assert bool(agent.compiler.compiled) == compiled


def test_bros_explorer_maximises_an_upper_bound_less_its_kl_from_the_actor():
    agent = small("bro", updates=5, learning_rate=0.01)
    state, noise = sampled(agent)[0], agent.noise[2].double()
    mean, raw = bro(Weights(agent.actor.network), state, False).chunk(2, 1)
    actor = torch.distributions.Normal(mean, (-10 + 6 * (raw.tanh() + 1)).exp())
    shifted = mean + bro(Weights(agent.explorer), torch.cat([state, mean], 1), False)
    kl = torch.distributions.kl_divergence(type(actor)(shifted, actor.scale), actor).sum(1)
    action = (shifted + 0.75 * actor.scale * noise).tanh()
    first, second = critics("bro", agent.critic.network, state, action)
    bound = ((first + second) / 2 + 50 * (first - second).abs() / 2).mean(1)
    found = agent.explorer_loss(agent.buffer[agent.indices], agent.noise[2], 50, 1e-6)
    expected = (1e-6 * kl - bound).mean().item(), kl.mean().item()
    assert [x.item() for x in found] == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize(("wanted", "signs"), [(1e-12, [-1, 1]), (1e12, [1, -1])])
def test_bros_optimism_falls_and_its_kl_weight_rises_while_the_kl_is_too_large(wanted, signs):
    agent = small("bro", exploration_kl=wanted)
    before = agent.tuned.detach().clone()
    assert (-10 + 17.5 * (before.tanh() + 1) / 2).exp().tolist() == pytest.approx([1, 0.25], 1e-5)
    assert (advance(agent, 3).tuned - before).sign().tolist() == signs


@pytest.mark.parametrize("resets", [0, 1])
def test_bro_starts_over_after_15_000_transitions(resets):
    agent = small("bro", updates=3, resets=resets)
    agent.transitions = 14_999
    for number in (15_000, 15_001):
        agent.store(np.zeros(3), np.zeros(2), 0, np.zeros(3), False)
        anew = [not optimizer.steps.any() for optimizer in agent.optimizers()]
        assert anew == [bool(resets) and number > 15_000] * 5


def test_simba_v2_keeps_each_row_on_the_sphere_and_learns_no_hidden_bias():
    agent = small("simba-v2", learning_rate=0.1)
    for updates in (0, 3):
        for part in advance(agent, updates).parts:
            for layer in part.network.layers:
                assert (layer.weight.norm(dim=-1) - 1).abs().max() < 1e-5
                assert layer.bias.any() == (layer in part.network.heads and updates > 0)


def test_renormalisation_has_the_running_statistics_values_and_batch_norms_gradient():
    layer, generator = Renormed(4, 4, None), torch.Generator().manual_seed(0)
    x, pull = torch.randn(2, 32, 4, generator=generator)
    x = (1.5 * x + 0.5).requires_grad_()
    layer.batches.fill_(Renormed.WARM_UP)
    found = layer.standardized(x)
    torch.testing.assert_close(found, x / math.sqrt(1.001))
    r = (x.detach().var(0, correction=0) + 1e-3).sqrt() / math.sqrt(1.001)
    plain = F.batch_norm(x, None, None, training=True, eps=1e-3) * r
    torch.testing.assert_close(*(torch.autograd.grad(y, x, pull)[0] for y in (found, plain)))
    torch.testing.assert_close(layer.mean, 0.01 * x.detach().mean(0))
    assert layer.standardized(100 * x).std(0, correction=0).tolist() == pytest.approx([3] * 4)


def test_dropout_takes_its_share_of_the_units_and_only_during_an_update():
    agent = small("droq", hidden_units=64, batch_size=64)
    layer, x = agent.critic.network[0], torch.ones(64, 5)
    whole = layer.affine(x)
    with mode(agent.critic.network, True):
        kept = torch.stack([agent.draw() or layer.affine(x) / whole for _ in range(50)])
    assert whole.all() and kept.mean().item() == pytest.approx(1, abs=0.01)
    dropped = (kept == 0).sum(-1).double()  # in each sample: binomial
    assert (dropped.mean(), dropped.var()) == pytest.approx((16, 12), rel=0.1)


def test_redq_draws_every_pair_of_its_critics():
    agent = small("redq", critics=4)
    pairs = {frozenset(agent.draw() or agent.subset.tolist()) for _ in range(100)}
    assert len(pairs) == 6 and {*map(len, pairs)} == {2}


@pytest.mark.parametrize("name", BASELINES)
def test_the_yaml_agrees_with_the_class(name):
    usual = Schema(TrainConfig, catalog.find(name)).defaults
    printed = yamlfile.parse(cli("config", name, "Pendulum-v1"), "output")
    own = catalog.find(name).learner.Settings.__dataclass_fields__.keys() - {"final_learning_rate"}
    assert {key: printed[key] for key in own} == {key: usual[key] for key in own}


def test_simba_has_one_critic_and_repeats_actions_on_deepmind_control_only():
    for env, expected in ("cartpole-swingup", (1, 2)), ("Hopper-v5", (2, 1)):
        printed = yamlfile.parse(cli("config", "simba+redo", env), "output")
        assert (printed["critics"], printed["action_repeat"]) == expected


@pytest.mark.parametrize("name", quick_only(BASELINES, "crossq", "simba"))
def test_a_run_resumes_exactly_and_its_policy_loads(name, monkeypatch, device):
    settings = NARROW | {"actor_delay": 3, "n_step": 3, "period": 12, "device": device}
    whole = train(f"{name}+r3-init", **settings)
    broken = train_with_crashes(
        monkeypatch, lambda out: train(f"{name}+r3-init", out=out, **settings)
    )
    assert_same_run(whole, broken)
    assert len(rows(whole, "interventions")) == 2
    assert np.mean(zoo.evaluate(whole)) == pytest.approx(float(rows(whole)[-1]["return"]), rel=1e-4)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        pytest.param(name, method, marks=[pytest.mark.slow] * bool((row + column) % 6))
        for row, name in enumerate(BASELINES)
        for column, method in enumerate(list(AGENTS)[1:])
    ],
)
def test_each_method_changes_each_baseline(name, method):
    both = f"{name}+{method}"
    settings = {"actor_delay": 2, "hidden_layers": 2}
    extra = {"threshold": 0.9} if method in ("redo", "regrama") else {}
    ours = small(both, updates=16, **settings | busy(both) | extra)
    plain = small(name, updates=16, **settings)
    assert all(map(math.isfinite, ours.metrics().values()))
    assert any(
        differing(tensors(a.network), tensors(b.network))
        for a, b in zip(ours.parts, plain.parts, strict=True)
    )


@pytest.mark.parametrize("name", BASELINES)
def test_a_full_reset_leaves_nothing_and_an_injection_changes_no_output(name):
    settings = {"actor_delay": 1, "learning_rate": 0.01}
    trained, new = (small(f"{name}+sr-sac", updates=n, **settings) for n in (3, 0))
    for agent in (trained, new):
        agent.intervene_now()
    for part, other in zip(trained.parts, new.parts, strict=True):
        assert not differing(tensors(part.network), tensors(other.network))
    agent = small(f"{name}+injection-both", updates=3, **settings)
    inputs = [agent.probe(part, 8).inputs for part in agent.parts]
    before = [part.network(x) for part, x in zip(agent.parts, inputs, strict=True)]
    agent.intervene_now()
    torch.testing.assert_close(
        [p.network(x) for p, x in zip(agent.parts, inputs, strict=True)], before
    )


@pytest.mark.parametrize("name", BASELINES)
def test_new_heads_on_a_sequence_are_the_output_layers_alone(name):
    agent = small(name)
    for part, outputs in (agent.actor, 4), (agent.critic, agent.values.size):
        assert sum(layer.units for layer in part.network.heads) == outputs
    run = train(name, **NARROW, task_steps=20, task_keeps_heads=False, task_observations="permute")
    assert len(rows(run, "tasks")) == 2


@pytest.mark.parametrize("name", ["droq", "crossq"])
@pytest.mark.slow
def test_the_update_is_still_traced_after_an_injection(name, uncompiled_graphs):
    agent = small(f"{name}+injection-both", updates=5, period=2, actor_delay=2, compile=True)
    assert agent.compiler.compiled and agent.methods[0].last_intervention == 2


def test_cbp_counts_a_delayed_actors_own_steps():
    settings = {"replacement_rate": 0.125, "maturity": 0, "hidden_layers": 1}
    counts = small("redq+cbp", updates=12, actor_delay=4, critics=2, **settings).counts()
    assert counts == {"actor_replaced": int(3 * 12 / 8), "critic_replaced": 2 * 12 * 16 // 8}


def test_a_branch_may_add_a_method_but_not_change_the_baseline():
    source = train("bro", **NARROW, steps=20, out="source")
    settings = {"steps": 40, "period": 15}
    branch = zoo.train("bro+redo", TOY, source=source, threshold=0.5, **settings)
    assert_same_run(branch, train("bro+redo", threshold=0.5, **NARROW, **settings))
    assert "both or neither are bro" in refused("train", "sac", TOY, "--from", source)


def test_a_methods_setting_with_the_name_of_one_of_these_is_refused():
    Path("mine.py").write_text(
        "from dataclasses import dataclass\nfrom zoo.agents.method import Method\n"
        "class Mine(Method):\n    @dataclass(frozen=True, kw_only=True)\n"
        "    class Settings(Method.Settings):\n        bins: int = 3\n"
    )
    assert "bins is also SAC's" in refused("train", "mine.py", TOY, "--set", "bins=4")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["train", "simba+bro", TOY], "one learner"),
        (["train", "simba", TOY, "--set", "critic_dropout=0.1"], "critic_dropout needs"),
        (["train", "redq", TOY, "--set", "critics=1"], "target_critics is more"),
        (["continual", "simba", "permuted-mnist"], "RL agent"),
    ],
)
def test_what_makes_no_sense_is_refused(words, cause):
    assert cause in refused(*words)
