"""With `compile`, a user's agent gives the result that it gives without."""

import dataclasses
import random
import types
import warnings

import numpy as np
import pytest
import torch
from helpers import advance, assert_same_run, differing, make, tensors, train, train_with_crashes
from torch import nn

import zoo
from zoo.agents.cbp import ContinualBackprop
from zoo.agents.classifier import Classifier
from zoo.agents.compiler import fast
from zoo.agents.core.adam import Adam
from zoo.agents.core.buffer import ReplayBuffer
from zoo.agents.l2_init import L2Init
from zoo.agents.method import Periodic
from zoo.agents.sac import SAC

pytestmark = pytest.mark.usefixtures("uncompiled_graphs")
slow = pytest.mark.slow


def both(kind, updates, **settings):
    """The agent with `compile`, and its warnings, once it has been compared with one without."""
    agents = []
    with warnings.catch_warnings(record=True, action="always") as caught:
        for compiled in (False, True):
            random.seed(0)
            np.random.seed(0)
            agents.append(make(kind, updates, compile=compiled, **settings))
    eager, ours = map(tensors, agents)
    for name in eager:
        if torch.is_tensor(eager[name]):
            torch.testing.assert_close(ours[name], eager[name], rtol=1e-4, atol=1e-6, msg=name)
    return agents[1], " ".join(str(warning.message) for warning in caught)


class Scaled(SAC):
    """Its losses are multiplied by `scale()`, and before each update `change()` is called."""

    unsaved = (*SAC.unsaved, "held")

    def setup(self):
        self.held = types.SimpleNamespace(value=1.0, array=np.ones(1), tensor=torch.ones(()))

    def scale(self):
        return self.held.value

    def change(self):
        self.held.value = self.updates + 1.0

    def update(self):
        self.change()
        super().update()

    def descend(self, part, loss):
        super().descend(part, loss * self.scale())


class InArray(Scaled):
    def scale(self):
        return float(self.held.array[0])

    def change(self):
        self.held.array += 1


class AtRandom(Scaled):
    def scale(self):
        return random.random() + np.random.rand()


class InNewTensors(Scaled):
    def change(self):
        self.held.value = torch.tensor(self.updates + 1.0)


class Counting(Scaled):
    def change(self):
        pass

    def scale(self):
        self.held.value += 1
        return self.held.value


class Drawing(SAC):
    def step(self):
        self.noise.normal_(generator=self.generator)
        super().step()


class Branching(SAC):
    def descend(self, part, loss):
        super().descend(part, loss if loss > 0 else -loss)


@pytest.mark.parametrize(
    ("kind", "reason"),
    [
        (Scaled, "self.held.value"),
        (InArray, "self.held.array"),
        (AtRandom, "random"),
        pytest.param(InNewTensors, "self.held.value", marks=slow),
        (Counting, "self.held.value"),
        (Drawing, "random"),
        (Branching, "Python number"),
    ],
)
def test_code_that_a_graph_cannot_follow_says_so_and_goes_on_uncompiled(kind, reason):
    agent, said = both(kind, 8)
    assert said.count("uncompiled") == 1 and reason in said
    assert agent.settings.compile is False


class Late(Scaled):
    def change(self):
        self.held.value = 1.0 if self.updates < 20 else -3.0


class InPlace(Scaled):
    def scale(self):
        return self.held.tensor

    def change(self):
        self.held.tensor.fill_(self.updates + 1)


class NewData(Periodic):
    def reset(self, part):
        for weight in part.network.parameters():
            weight.data = 0.5 * weight.data


class Hooked(Periodic):
    def reset(self, part):
        if self.updates == 20:
            part.network[0].weight.register_hook(torch.neg)


class Annealed(L2Init):
    def after_update(self):
        self.change_settings(strength=0.1 * self.updates, discount=0.03 * self.updates)


class Normalised(SAC):
    def setup(self):
        self.norm = nn.BatchNorm1d(3)

    def critic_loss(self, batch, noise):
        return super().critic_loss(batch._replace(observation=self.norm(batch.observation)), noise)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (Late, {}),
        (NewData, {"period": 5}),
        (Annealed, {}),
        pytest.param(InPlace, {}, marks=slow),
        pytest.param(Hooked, {"period": 5}, marks=slow),
        pytest.param(Normalised, {}, marks=slow),
    ],
)
@pytest.mark.slow
def test_rare_changes_and_changes_to_tensors_stay_compiled(kind, settings):
    agent, said = both(kind, 25, **settings)
    assert agent.compiler.compiled and not said


def test_a_change_for_a_single_update_is_not_missed():
    class Blip(Scaled):
        def change(self):
            self.held.value = -50.0 if self.updates == 17 else 1.0

    assert "self.held.value" in both(Blip, 25)[1]


class ChangedByEachStep(SAC):
    def setup(self):
        self.scale = 1.0

    def store(self, *transition):
        self.scale = 1.0 + max(0, self.stored - 14)
        super().store(*transition)

    def descend(self, part, loss):
        super().descend(part, loss * self.scale)


class ChangedByEachDraw(ChangedByEachStep):
    store = SAC.store

    def draw(self):
        self.scale = 1.0 + max(0, self.updates - 9)
        super().draw()


class Decorated(ChangedByEachStep):
    store = SAC.store

    @torch.no_grad()
    def draw(self):
        self.scale = 1.0 + max(0, self.updates - 9)
        super().draw()


class ReadsTheCount(SAC):
    def descend(self, part, loss):
        super().descend(part, loss * (1 + self.updates))


class ReadsTheClock(ContinualBackprop):
    def penalty(self, part):
        return self.clock * part.network[0].weight.square().sum()


class PenaltyReadsTheCount(L2Init):
    def penalty(self, part):
        return self.updates * super().penalty(part)


@pytest.mark.parametrize(
    "kind",
    [
        ChangedByEachStep,
        *(pytest.param(k, marks=slow) for k in (ReadsTheCount, PenaltyReadsTheCount)),
        *(pytest.param(k, marks=slow) for k in (ChangedByEachDraw, Decorated, ReadsTheClock)),
    ],
)
def test_a_run_says_that_it_goes_on_uncompiled_and_has_the_eager_result(kind, capsys):
    settings = {"steps": 20, "replay_ratio": 3}
    ours, eager = (train(kind, compile=c, **settings) for c in (True, False))
    assert capsys.readouterr().out.count("it reads self.") == 1
    assert "compile: false" in (ours / "config.yaml").read_text()
    assert_same_run(ours, eager)


@slow
def test_a_run_that_stops_compiling_midway_resumes_exactly(monkeypatch, capsys):
    def interpret(graph, tensors):  # It rounds differently, as a real compiler does.
        def call(arguments):
            graph(*arguments)
            next(x for x in arguments if x.shape == (16, 3)).mul_(1 + 2e-7)

        return lambda arguments: torch.no_grad()(lambda: call(arguments))

    monkeypatch.setattr(fast, "compile_for_cpu", interpret)
    resume = zoo.resume
    monkeypatch.setattr(zoo, "resume", lambda run: resume(run, agent=ChangedByEachStep))

    def start(**options):
        return train(ChangedByEachStep, compile=True, steps=24, **options)

    assert_same_run(start(), train_with_crashes(monkeypatch, start))
    assert "No longer" not in capsys.readouterr().out


def nothing(call, tensors):
    pass


def twice(call, tensors):
    call()
    call()


def without_one_bias(call, tensors):
    bias = next(x for x in tensors if x.shape == (16,))
    before = bias.clone()
    call()
    bias.copy_(before)


def not_a_number(call, tensors):
    call()
    next(x for x in tensors if x.shape == (16,))[0] = torch.nan


def failing(call, tensors):
    call()
    raise RuntimeError("the kernel failed")


@pytest.mark.parametrize(
    "fault",
    [
        without_one_bias,
        *(pytest.param(f, marks=slow) for f in (nothing, twice, not_a_number, failing)),
    ],
)
def test_a_wrong_compiled_update_is_caught_and_leaves_no_trace(fault, monkeypatch):
    right = fast.compile_for_cpu

    def wrong(graph, tensors):
        return lambda arguments: lambda: fault(right(graph, tensors)(arguments), arguments)

    monkeypatch.setattr(fast, "compile_for_cpu", wrong)
    with pytest.warns(UserWarning, match="uncompiled.*another result"):
        agent = make(updates=5, compile=True)
    assert not differing(tensors(agent), tensors(make(updates=5)))


def test_a_graph_that_keeps_its_first_batch_is_caught(monkeypatch):
    right = fast.compile_for_cpu

    def stale(graph, tensors):
        frozen = [x.clone() if x.dtype == torch.long else x for x in tensors]
        return lambda arguments: right(graph, tensors)(frozen)

    monkeypatch.setattr(fast, "compile_for_cpu", stale)
    assert "another result" in both(SAC, 5)[1]


def test_a_missing_python_header_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr("sysconfig.get_path", lambda name: str(tmp_path))
    agent = make(compile=True)
    agent.device = torch.device("cuda")
    with pytest.warns(UserWarning, match=r"Python\.h.*python3-dev"):
        agent.prepare()


def test_a_compilers_failure_keeps_its_reason(monkeypatch):
    def fail(graph, tensors):
        raise RuntimeError("backend='inductor' raised:\nmain.c:5: fatal error: cuda.h: not found\n")

    monkeypatch.setattr(fast, "compile_for_cpu", fail)
    with pytest.warns(UserWarning, match=r"cuda\.h: not found"):
        make(compile=True).prepare()


class Thawing(Periodic):
    """Keeps its changing state on its networks, where `state_dict` does not look."""

    def setup(self):
        self.freeze(self.learner.critic, True)

    def freeze(self, part, frozen):
        part.network[0].requires_grad_(not frozen)
        part.optimizer.track(part.network.named_parameters())

    def reset(self, part):
        self.freeze(part, part.name == "actor")
        part.network[1].shrink = 0.9 * getattr(part.network[1], "shrink", 1)
        part.network[1].weight.mul_(part.network[1].shrink)


def test_frozen_layers_and_a_modules_attributes_survive_a_checkpoint():
    whole, resumed = make(Thawing, 7, period=5), make(Thawing, period=5)
    resumed.load_state_dict(whole.state_dict())
    assert not differing(*(tensors(advance(agent, 9)) for agent in (whole, resumed)))


class Scattered(Periodic):
    """Keeps its state on parts, layers and weights, and replaces its optimisers."""

    def setup(self):
        self.total = torch.tensor(0)

    def reset(self, part):
        layer, s = part.network[0], part.optimizer.settings
        self.total = self.total + 0.3
        for holder, key in (part, "count"), (layer, "_count"), (layer.bias, "count"):
            setattr(holder, key, getattr(holder, key, 0) + 1)
        layer.history = [*getattr(layer, "history", []), 1]
        layer.bias.add_(0.01 * (part.count + layer._count + layer.bias.count + len(layer.history)))
        layer.bias.add_(0.01 * self.total)
        s = dataclasses.replace(s, learning_rate=2 * s.learning_rate)
        part.optimizer = Adam(part.network.named_parameters(), s)


def test_state_on_parts_layers_and_new_optimisers_resumes_exactly(capsys):
    resumed = zoo.resume(train(Scattered, period=4, steps=20), steps=40, agent=Scattered)
    assert_same_run(resumed, train(Scattered, period=4))
    assert "No longer" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda self, layer: layer.weight.register_hook(torch.neg), "actor.0 (it was"),
        (lambda self, layer: setattr(layer, "activation", torch.tanh), "activation=tanh"),
        (lambda self, layer: self.kept.update({layer.bias: 1}), "whose keys are tensors"),
        (lambda self, layer: self.kept.update(a=torch.ones(())), ".kept.a"),
        (lambda self, layer: self.tensor_settings.period.mul_(0.5), "tensor_settings.period"),
    ],
)
def test_a_resume_names_what_a_checkpoint_does_not_bring_back(change, named, capsys):
    class Mine(Periodic):
        def setup(self):
            self.kept = dict.fromkeys("ab", torch.zeros(()))

        def reset(self, part):
            change(self, part.network[0])

    zoo.resume(train(Mine, period=4, steps=20), agent=Mine)
    assert named in capsys.readouterr().out.partition("No longer bit-exact")[2]


class Doubling(SAC):
    def store(self, *transition):
        super().store(*transition)
        super().store(*transition)


@pytest.mark.slow
def test_a_buffer_takes_what_the_run_can_fill_and_grows_if_it_gets_more(monkeypatch):
    sizes, add = set(), ReplayBuffer.add

    def noted(buffer, *transition):
        add(buffer, *transition)
        sizes.add(len(buffer.rows))

    monkeypatch.setattr(ReplayBuffer, "add", noted)
    zoo.resume(train(buffer_size=10**6), steps=50)
    assert sizes == {40, 50}
    assert_same_run(*(train(Doubling, compile=compiled) for compiled in (True, False)))
    assert sizes == {40, 50, 200}


def test_convolutions_on_a_gpu_are_not_rounded_to_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    monkeypatch.setattr(torch.backends.cudnn, "deterministic", False)
    agent = Classifier((1, 8, 8), 2, 4, Classifier.Settings(hidden_units=4, precision="float32"))
    agent.device = type("Gpu", (str,), {"type": "cuda"})("cpu")
    agent.build(64, 2, torch.Generator())
    assert not torch.backends.cudnn.allow_tf32
