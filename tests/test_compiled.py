"""The compiled update, on a CPU and as a CUDA graph."""

import os
import warnings
import weakref
from pathlib import Path

import pytest
import torch
from helpers import (
    TINY,
    TOY,
    advance,
    busy,
    differing,
    every_agent,
    flags,
    make,
    process,
    rows,
    tensors,
    train,
)
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

import zoo
from zoo.agents import fast
from zoo.agents.compiler import graphs
from zoo.agents.compiler.proof import is_rounding
from zoo.agents.sac import SAC, squashed_gaussian


def assert_close(compiled, eager):
    assert compiled.compiler.compiled is not None
    ours, theirs = tensors(compiled), tensors(eager)
    assert ours.keys() == theirs.keys()
    for name in differing(ours, theirs):
        torch.testing.assert_close(ours[name], theirs[name], rtol=1e-3, atol=1e-5, msg=name)


@pytest.mark.parametrize("agent", every_agent("sac", "sr-sac", "redo", "r3-init"))
def test_compiled_equals_eager_before_and_after_interventions(agent, device):
    compiled, eager = (make(agent, device=device, compile=c, **busy(agent)) for c in (True, False))
    for _ in range(3):
        assert_close(advance(compiled, 9), advance(eager, 9))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "crelu", "layer_norm": True, "weight_decay": 0.1},
        {"activation": "gelu", "adalin": True, "adalin_alpha": "network"},
    ],
    ids=str,
)
def test_compiled_equals_eager_with_other_networks(settings, device):
    assert_close(*(make(updates=5, device=device, compile=c, **settings) for c in (True, False)))


class InOnePiece(SAC):
    def actor_loss(self, batch, noise):
        action, log_prob = squashed_gaussian(self.actor.network(batch.observation), noise)
        q = self.critic.network(torch.cat([batch.observation, action], -1)).amin(0)[:, 0]
        return (self.log_temperature.detach().exp() * log_prob - q).mean(), -log_prob.mean()


def multiplications(agent):
    """The work in those products of an update whose results are used."""
    graph, arguments = graphs.trace(agent.step, graphs.UndoLog())
    graph.graph.eliminate_dead_code()
    graph.recompile()
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        graph(*arguments)
    return counter.get_total_flops() // 2


def test_the_way_back_to_the_action_skips_the_observations_columns():
    plain, ours = (multiplications(make(kind, 1)) for kind in (InOnePiece, "sac"))
    assert plain - ours == 2 * 8 * 16 * 3  # critics, samples, units, observations


def test_an_injection_makes_no_product_that_its_frozen_heads_do_not_need():
    def needed(inputs, head, trained):
        """Forward, back to the first layer's units, and into the weights that learn."""
        encoder = inputs * 16 + 16**2
        return encoder + 3 * head + (3 * head + 16**2) + trained * (encoder + head)

    actor, critic = 16**2 + 16 * 4, 16**2  # A head. A critic's output layer is no product.
    for_targets = 3 * 16 + 16**2 + 3 * actor + 2 * (5 * 16 + 16**2 + 3 * critic)
    for_critics = 2 * needed(5, critic, True)
    for_actor = needed(3, actor, True) + 2 * (needed(5, critic, False) + 16 * 2)
    found = multiplications(make("injection-both", 2, period=1))
    assert found == 8 * (for_targets + for_critics + for_actor)


@given(sides=st.tuples(*[st.sampled_from([1, 3, 8, 9, 70])] * 3), kind=st.integers(0, 2))
def test_thin_products_become_sums_with_the_same_result(sides, kind):
    (m, k, n), generator = sides, torch.Generator().manual_seed(0)
    a, b, bias = (torch.randn(x, generator=generator) for x in [(2, m, k), (2, k, n), (n,)])
    product = [lambda: a @ b, lambda: a[0] @ b[0], lambda: torch.addmm(bias, a[0], b[0])][kind]
    result = torch.zeros_like(product())
    graph, arguments = graphs.trace(lambda: result.copy_(product()), graphs.UndoLog())
    graphs.sum_thin_products(graph)
    result.zero_()
    with FlopCounterMode(display=False) as counter:
        graph(*arguments)
    torch.testing.assert_close(result, product(), atol=1e-4, rtol=0)
    assert bool(counter.get_total_flops()) == (min(sides) > 8 or m * k * n > 2**15)


def test_an_input_in_two_pieces_has_the_derivatives_of_the_whole():
    critics = make(activation="tanh").critic.network.double()
    observation, action = torch.randn(4, 3).double(), torch.randn(4, 2).double().requires_grad_()

    def values(action, weight):
        return torch.func.functional_call(critics, {"0.weight": weight}, (observation, action))

    whole = critics(torch.cat([observation, action], -1))
    torch.testing.assert_close(values(action, critics[0].weight), whole)
    assert torch.autograd.gradcheck(values, (action, critics[0].weight))
    assert torch.autograd.gradgradcheck(values, (action, critics[0].weight))


@pytest.mark.slow
def test_compiled_equals_eager_at_the_size_of_the_papers():
    assert_close(
        *(make(updates=2, compile=c, hidden_units=256, batch_size=256) for c in (True, False))
    )


def test_compiling_changes_nothing(device):
    agent = make(device=device, compile=True)
    before = tensors(agent)
    agent.prepare()
    assert agent.compiler.compiled and not differing(before, tensors(agent))


def test_successive_updates_see_new_batches_and_new_noise(device):
    agent = make(device=device, compile=True)
    start, draws = tensors(agent), set()
    kept = make(device=device).state_dict()
    for _ in range(3):
        agent.update()
        draws.add(agent.metrics()["critic_loss"])
        for part in agent.parts:  # With the weights put back, only the draws can differ.
            part.network.load_state_dict(kept[part.name]["network"])
    assert max(draws) - min(draws) > 0.1 and len(draws) == 3
    assert "generator/" + device in differing(start, tensors(agent))


@pytest.mark.slow
def test_a_replaced_update_is_freed_at_once():
    """Freeing a CUDA graph late would free the scratch memory of the one that replaced it."""
    agent = make(updates=1, compile=True)
    old = weakref.ref(agent.compiler.compiled)
    agent.load_state_dict(agent.state_dict())
    assert old() is None


def test_other_seeds_rates_coefficients_and_buffers_compile_nothing_new(monkeypatch):
    make("sac", 1, compile=True)
    monkeypatch.setattr("torch._inductor.aoti_compile_and_package", None)
    rates = {"learning_rate": 1e-2, "adam_beta1": 0.5, "adam_beta2": 0.9, "adam_eps": 1e-3}
    others = {"discount": 0.5, "target_retention": 0.7, "entropy_per_action": -2, "beta": 3.0}
    settings = {**rates, **others, "seed": 5, "buffer_size": 333}
    assert_close(*(make("r3-new", 4, compile=c, **settings) for c in (True, False)))


@pytest.mark.slow
def test_another_value_of_a_users_coefficient_compiles_nothing_new(monkeypatch):
    class Penalty(SAC):
        strength = 0.25

        def descend(self, part, loss):
            norm = part.network[0].weight.square().sum()
            super().descend(part, loss + self.strength / 2 * norm + norm / (9 * self.strength))

    make(Penalty, 1, compile=True)
    monkeypatch.setattr("torch._inductor.aoti_compile_and_package", None)
    Penalty.strength = 3.0
    assert_close(*(make(Penalty, 4, compile=c) for c in (True, False)))


@pytest.mark.parametrize("damage", ["cut", pytest.param("overwritten", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_damaged_library_in_the_cache_is_built_again(damage, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    class Small(SAC):
        def learn(self):
            self.latest.add_(self.noise.sum())

    expected = tensors(make(Small, 3, compile=True))
    [library] = tmp_path.glob("plasticity-zoo/*.pt2")
    content, half = library.read_bytes(), library.stat().st_size // 2
    library.write_bytes(
        content[:half] if damage == "cut" else content[:999] + bytes(half) + content[half + 999 :]
    )
    agent = make(Small, 3, compile=True)
    assert agent.compiler.compiled and not differing(tensors(agent), expected)


class Ramped(SAC):
    """Its update reads a number in a dictionary, which first changes at update 6."""

    def setup(self):
        self.bonus = {"weight": 0.5}

    def update(self):
        self.bonus["weight"] = 0.5 * max(1, self.updates - 4)
        super().update()

    def learn(self):
        self.latest.add_(self.bonus["weight"] * self.noise.sum())


@pytest.mark.slow
def test_a_changing_python_value_reaches_the_really_compiled_update():
    with warnings.catch_warnings(action="ignore"):
        compiled, eager = (make(Ramped, 10, compile=c) for c in (True, False))
    torch.testing.assert_close(compiled.latest, eager.latest)


def test_without_a_compiler_one_line_says_so_and_the_run_goes_on():
    words = "train", "sac", TOY, *flags(**TINY, compile=True), "--out", "run"
    result = process(*words, env={**os.environ, "CXX": "no-such-compiler"})
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("no C++ compiler") == 1
    assert "compile: false" in Path("run/config.yaml").read_text()
    assert rows("run")[-1]["updates"] == "30"


@pytest.mark.slow
@pytest.mark.parametrize("agent", every_agent())
def test_each_agent_trains_compiled_across_an_intervention(agent, device):
    run = train(agent, "Pendulum-v1", compile=True, device=device, **busy(agent))
    assert "compile: true" in (run / "config.yaml").read_text()
    assert bool(rows(run, "interventions")) == bool(busy(agent).keys() - {"kappa"})
    assert sum(zoo.evaluate(run)) / 2 == pytest.approx(float(rows(run)[-1]["return"]), rel=1e-3)


@pytest.mark.parametrize(
    ("features", "units", "expected"),
    [
        ({"avx2": True}, 128, "float32"),
        ({"avx512_f": True, "avx512_bf16": False}, 128, "float32"),
        ({"avx512_bf16": True}, 128, "bfloat16"),
        ({"amx_bf16": True}, 128, "bfloat16"),
        ({"avx512_bf16": True}, 64, "float32"),
    ],
)
def test_auto_picks_bfloat16_only_on_a_cpu_that_gains(features, units, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: features)
    settings = {"precision": "auto", "hidden_units": units, "batch_size": 128}
    assert make(**settings).settings.precision == expected
    assert f"precision: {expected}" in (train(steps=12, **settings) / "config.yaml").read_text()


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), "float32"), ((9, 0), "bfloat16")])
def test_auto_picks_bfloat16_only_on_a_gpu_that_has_it(capability, expected, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert fast.best_precision(torch.device("cuda"), 8, 16) == expected


@pytest.mark.slow
def test_bfloat16_compiles_and_stays_near_eager(device):
    options = {"updates": 3, "device": device, "precision": "bfloat16"}
    compiled, eager = (make(compile=c, **options) for c in (True, False))
    assert compiled.compiler.compiled and compiled.metrics() == pytest.approx(
        eager.metrics(), rel=0.03, abs=0.03
    )


@pytest.mark.slow
def test_bfloat16_gradients_stay_near_those_of_float32_on_trained_weights(device):
    settings = {"hidden_units": 64, "batch_size": 128, "buffer_size": 3000, "learning_rate": 1e-3}
    run = train("sac", "Pendulum-v1", steps=2500, warmup_steps=500, eval_every=5000, **settings)
    state = torch.load(run / "checkpoint.pt", weights_only=True)["agent"]
    gradients = {}
    for precision in ("float32", "bfloat16"):
        agent = make(actions=1, device=device, precision=precision, **settings)
        agent.load_state_dict(state)
        for part in agent.parts:
            loss = agent.probe(part, 256, torch.Generator().manual_seed(0)).loss()
            pieces = torch.autograd.grad(loss, list(part.network.parameters()))
            gradients[precision, part.name] = torch.cat([piece.flatten() for piece in pieces])
    for name in ("actor", "critic"):
        exact, rounded = gradients["float32", name], gradients["bfloat16", name]
        assert 0 < (rounded - exact).norm() / exact.norm() < 0.1


@pytest.mark.parametrize(
    ("count", "value", "accepted"),
    [(2, -1, True), (3, -1, False), (1, -2, False), (1, "nan", False)],
)
def test_the_proof_forgives_only_a_few_steps_of_adam_that_went_the_other_way(
    count, value, accepted
):
    start, right, found = torch.zeros(200), torch.ones(200), torch.ones(200)
    found[:count] = float(value)
    assert is_rounding(start, right, found, low_precision=False) == accepted
