"""Any module describes itself, and trains in the zoo's learners with every method."""

import copy
import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import zoo
from zoo.agents import AGENTS
from zoo.agents.classifier import Classifier
from zoo.agents.core import measures
from zoo.agents.core.adam import Adam
from zoo.agents.core.part import Part
from zoo.agents.core.recycle import recycle
from zoo.agents.core.seeds import seeded
from zoo.agents.core.settings import AdamSettings, NetworkSettings
from zoo.agents.nets.architecture import built, unused_settings
from zoo.agents.nets.description import Roles
from zoo.agents.nets.resnet import ResNet18
from zoo.agents.nets.traced import Traced
from zoo.agents.sac import SAC
from zoo.config.methods import built_in, configured
from zoo.reports.inspection import inspect

PAGE = (Path(__file__).parents[1] / "docs" / "architectures.md").read_text()
example = {"__name__": __name__}
exec(re.search(r'title="residual.py"\n(.*?)```', PAGE, re.DOTALL)[1], example)
Residual = example["Residual"]
METHODS = [name for name in AGENTS if name != "sac"]


class Model(nn.Module):
    """Modules by name, and a function of the model and its input."""

    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x):
        return self.function(self, x)


def linears(**sizes):
    return {name: nn.Linear(*size) for name, size in sizes.items()}


def convolutions(after, inputs, **options):
    return Model(
        lambda m, x: m.out(after(m.b(m.pool(m.act(m.norm(m.a(x))))).relu_())),
        a=nn.Conv2d(3, 4, 3, padding=1, bias=False),
        norm=options.get("norm") or nn.BatchNorm2d(4),
        act=nn.ReLU(inplace=True),
        pool=nn.MaxPool2d(2),
        b=nn.Conv2d(4, 6, 3, padding=1, padding_mode="reflect"),
        out=nn.Linear(inputs, 2),
    )


def two_heads(m, x):
    h = m.act(m.trunk(x["state"]))
    a, b = m.pi(h), m.vf(torch.cat([x["goal"], h], 1))
    return {"action": m.mean(m.act(a)).tanh(), "value": (m.value(F.dropout(m.act(b), 0.5, False)),)}


def residual(m, x):
    stream = m.embed(x).relu()
    stream = stream + m.down(F.gelu(m.up(stream)))
    return m.out(stream)


def transformer():
    layer = nn.TransformerEncoderLayer(8, 2, 12, batch_first=True)
    return Model(
        lambda m, x: m.out(m.encoder(x).mean(1)),
        encoder=nn.TransformerEncoder(layer, 2),
        out=nn.Linear(8, 3),
    )


IMAGES, ROWS = (5, 3, 8, 8), (5, 4)
# Each with its input's shape, and its groups, features and heads
MODELS = {
    "flatten": (lambda: convolutions(lambda h: h.view(len(h), -1), 96), IMAGES, "a b", "b", "out"),
    "channels last": (
        lambda: convolutions(
            lambda h: h.permute(0, 2, 3, 1).flatten(1), 96, norm=nn.GroupNorm(4, 4)
        ),
        *(IMAGES, "a b", "b", "out"),
    ),
    "two pools": (
        lambda: convolutions(lambda h: torch.cat([h.mean((2, 3)), h.amax((-1, -2))], 1), 12),
        *(IMAGES, "a b", "b", "out"),
    ),
    "mean of channels": (
        lambda: convolutions(lambda h: h.mean(1).flatten(1), 16),
        *(IMAGES, "a", "b", "out"),
    ),
    "conv1d": (
        lambda: Model(
            lambda m, x: m.out(m.a(x).relu().mT[:, -1]), a=nn.Conv1d(3, 6, 3), out=nn.Linear(6, 2)
        ),
        *((5, 3, 8), "a", "a", "out"),
    ),
    "heads": (
        lambda: Model(
            two_heads,
            act=nn.ReLU(),
            **linears(trunk=(4, 6), pi=(6, 5), vf=(8, 7), mean=(5, 2), value=(7, 1)),
        ),
        *({"state": ROWS, "goal": (5, 2)}, "trunk pi vf", "pi vf", "mean value"),
    ),
    "residual": (
        lambda: Model(residual, **linears(embed=(4, 6), up=(6, 9), down=(9, 6), out=(6, 2))),
        *(ROWS, "up", "up", "out"),
    ),
    "gated": (
        lambda: Model(
            lambda m, x: m.out(F.silu(m.a(x)) * m.b(x)), **linears(a=(4, 6), b=(4, 6), out=(6, 2))
        ),
        *(ROWS, "a", "a", "out"),
    ),
    "transformer": (
        transformer,
        (5, 7, 8),
        "encoder.layers.0.linear1 encoder.layers.1.linear1",
        *("encoder.layers.1.linear1", "out"),
    ),
    "called twice": (
        lambda: Model(
            lambda m, x: m.out(m.c(m.b(m.b(m.a(x).relu()).relu()).relu()).relu()),
            **linears(a=(4, 6), b=(6, 6), c=(6, 5), out=(5, 2)),
        ),
        *(ROWS, "c", "c", "out"),
    ),
    "returned": (
        lambda: Model(lambda m, x: (h := m.a(x).relu(), m.out(h)), **linears(a=(4, 6), out=(6, 2))),
        *(ROWS, "", "a", "out"),
    ),
    "half": (
        lambda: Model(lambda m, x: m.out(m.a(x).relu()[:, :3]), **linears(a=(4, 6), out=(3, 2))),
        *(ROWS, "", "a", "out"),
    ),
    "read before the activation": (
        lambda: Model(
            lambda m, x: m.out((z := m.a(x)).relu()) + m.side(z),
            **linears(a=(4, 6), out=(6, 2), side=(6, 2)),
        ),
        *(ROWS, "", "a", "out side"),
    ),
    "read in training only": (
        lambda: Model(
            lambda m, x: m.out(h := m.a(x).relu()) + (m.side(h) if m.training else 0),
            **linears(a=(4, 6), out=(6, 2), side=(6, 2)),
        ),
        *(ROWS, "", "a", "out"),
    ),
}


def traced(case, **roles):
    torch.manual_seed(0)
    make, shape, *_ = MODELS[case]
    x = {k: torch.randn(v) for k, v in shape.items()} if type(shape) is dict else torch.randn(shape)
    return Traced(make().eval(), x, Roles(**roles)), x


def names(layers):
    return " ".join(layer.name for layer in layers)


def flat(outputs):
    return torch.cat([x.flatten() for x in torch.utils._pytree.tree_leaves(outputs)])


@pytest.mark.parametrize("case", MODELS)
def test_one_pass_gives_the_groups_the_features_and_the_heads(case):
    network, _ = traced(case)
    found = network.groups, network.features(), network.heads
    assert tuple(map(names, found)) == MODELS[case][2:]
    assert all(layer.whole for layer in network.layers if layer not in network.groups)


@pytest.mark.parametrize("case", [case for case in MODELS if MODELS[case][2]])
def test_recycling_a_silent_unit_revives_it_and_keeps_the_outputs(case):
    network, x = traced(case)
    part = Part("model", network, Adam(network.named_parameters(), AdamSettings()))
    masks = {layer: torch.arange(layer.units) == 2 for layer in network.groups}
    with torch.no_grad():
        for layer in masks:
            (layer.norm or layer).bias[2] = -1e4
        before, weights = flat(network(x)), [layer.weight[2].clone() for layer in masks]
        seen = network.record(x)
        assert not any(layer.by_unit(seen[layer][1])[:, 2].any() for layer in masks)
        recycle(part, masks, seeded(0))
        torch.testing.assert_close(flat(network(x)), before)
        for layer, old in zip(masks, weights, strict=True):
            assert (layer.norm or layer).bias[2] == 0 and not torch.equal(layer.weight[2], old)
            (layer.norm or layer).bias[2] = 1e4  # Nothing reads it now.
        torch.testing.assert_close(flat(network(x)), before)


def test_a_recording_has_each_layers_own_activations():
    network, x = traced("heads")
    m, (trunk, pi, vf, mean, _) = network.model, network.layers
    seen, h = network.record(x), m.trunk(x["state"]).relu()
    assert torch.equal(seen[trunk][1], h) and torch.equal(seen[pi][1], m.pi(h).relu())
    assert torch.equal(seen[vf][1], m.vf(torch.cat([x["goal"], h], 1)).relu())
    assert torch.equal(seen[mean][1], m.mean(seen[pi][1]))


def test_tied_and_frozen_layers_are_left_with_a_reason():
    model = nn.Sequential(*(x for _ in range(6) for x in (nn.Linear(4, 4), nn.ReLU())))[:-1]
    model[2].weight = model[0].weight
    model[6].requires_grad_(False)
    network = Traced(model, torch.randn(ROWS), Roles())
    assert names(network.groups) == "8" and names(network.tail(3)) == "8 10"
    notes = "\n".join(network.notes())
    assert "0, 2 (its weights are used more than once" in notes and "6 (it is frozen" in notes
    assert "4 (6 reads its units, and is frozen)" in notes


def test_a_user_can_state_the_roles():
    network, _ = traced("heads", leave=["v*"], features=["trunk"])
    assert (names(network.groups), names(network.features())) == ("trunk pi", "trunk")
    assert names(traced("heads", heads=["value"])[0].heads) == "value"
    assert names(traced("heads", treat=["pi"])[0].groups) == "pi"
    with pytest.raises(ValueError, match="leave names 'trnk', but the model has only trunk, "):
        traced("heads", leave=["trnk"])


def test_fresh_draws_follow_the_modules_own_distribution_and_only_their_generator():
    model = nn.Sequential(nn.Linear(100, 200), nn.LayerNorm(200), nn.ReLU(), nn.Linear(200, 100))
    nn.init.normal_(model[3].weight, std=0.5)
    network = Traced(model, torch.randn(2, 100), Roles())
    state = torch.get_rng_state()
    first, second = network.fresh(seeded(0)).model, network.fresh(seeded(0)).model
    assert torch.equal(state, torch.get_rng_state()) and torch.equal(first[0].bias, second[0].bias)
    assert first[0].weight.abs().max() <= 0.1 and (first[1].weight == 1).all()
    assert first[0].weight.std() == pytest.approx(0.1 / 3**0.5, rel=0.02)
    assert first[3].weight.std() == pytest.approx(0.5, rel=0.03)
    pair = torch.stack([first[3].weight.flatten(), model[3].weight.detach().flatten()])
    assert pair.corrcoef()[0, 1].abs() < 0.03


def test_resnet18_has_the_usual_size_and_its_blocks_are_described():
    assert sum(x.numel() for x in ResNet18((3, 32, 32), 10).parameters()) == 11_173_962
    network = built(ResNet18, (3, 8, 8), 5, NetworkSettings(hidden_units=16), seeded(0))
    assert sum(layer.hidden for layer in network.layers) == 17
    # A block's output can be recycled only where no identity carries it on.
    expected = [f"blocks.{n}.{x}.0" for n in range(8) for x in ("first", "second")[: 1 + n % 2]]
    assert names(network.groups).split() == expected
    assert names(network.tail(2)) == "blocks.7.second.0 head"


# In the learners


class Noisy(nn.Sequential):
    def __init__(self, inputs, outputs, hidden_units, dropout=0.3):
        hidden = nn.Linear(inputs, hidden_units), nn.BatchNorm1d(hidden_units), nn.ReLU()
        super().__init__(*hidden, nn.Dropout(dropout), nn.Linear(hidden_units, outputs))


def methods_for(name, period):
    classes = {label: built_in(label)[1] for label in name.split("+") if label != "sac"}
    timed = {f"{k}.period": period for k, x in classes.items() if hasattr(x.Settings, "period")}
    eager = {"maturity": 1, "replacement_rate": 0.1} if "cbp" in classes else {}
    eager |= {"kappa": 0.5} if "weight-clip" in classes else {}
    eager |= {"threshold": 0.9} if classes.keys() & {"redo", "regrama"} else {}
    return configured(classes, timed | eager)


def sac(name, architecture=Residual, **settings):
    small = {"hidden_units": 8, "batch_size": 16, "buffer_size": 64, "compile": False}
    s = SAC.Settings(**small | {"adalin": "adalin" in name} | settings)
    agent = SAC(3, 2, s, methods=methods_for(name, 3), architecture=architecture)
    data = np.random.default_rng(0)
    for _ in range(40):
        agent.store(data.normal(size=3), data.uniform(-1, 1, 2), 1.0, data.normal(size=3), False)
    return agent


def updated(agent, updates):
    for _ in range(updates):
        agent.update()
    return torch.cat([x.flatten() for p in agent.parts for x in p.network.state_dict().values()])


def through_a_file(state):
    torch.save(state, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


@pytest.mark.parametrize("architecture", [Residual, Noisy])
@pytest.mark.parametrize("name", [*METHODS, "adalin+injection-both"])
def test_every_method_acts_and_resumes_exactly(name, architecture):
    state = torch.get_rng_state()
    agent, resumed = sac(name, architecture), sac(name, architecture)
    updated(agent, 4)
    resumed.load_state_dict(through_a_file(agent.state_dict()))
    measures.plasticity(agent, 0)
    agent.act(np.zeros(3), deterministic=True)
    end = updated(agent, 3)
    assert end.isfinite().all() and torch.equal(updated(resumed, 3), end)
    assert not torch.equal(updated(sac("sac", architecture), 7), end)
    assert torch.equal(state, torch.get_rng_state())


def test_the_twin_critics_are_independent_and_have_their_names():
    agent = sac("sac")
    rows = [(row["network"], row["layer"]) for row in measures.plasticity(agent, 0)]
    assert rows == [(name, n) for name in ("actor", "critic1", "critic2") for n in (1, 2)]
    first, second = agent.critic.network(torch.ones(5, 3), torch.ones(5, 2))
    assert first.shape == (5, 1) and not torch.equal(first, second)
    assert agent.act(np.zeros(3)).shape == (2,)


def test_dropout_and_batch_norm_work_during_updates_only():
    network = sac("sac", Noisy).actor.network
    x, outputs, generator = torch.randn(16, 3), [], seeded(0)
    assert torch.equal(network(x), network(x)) and not network.model[1].running_mean.any()
    for _ in range(2):
        network.draw(generator)
        with network.learning():
            outputs.append(network(x))
    assert not torch.equal(*outputs) and network.model[1].running_mean.all()


def test_a_full_reset_reaches_what_is_in_no_layer_and_the_target():
    agent = sac("sr-sac")
    updated(agent, 3)
    norms = [x for x in agent.critic.network.modules() if isinstance(x, nn.LayerNorm)]
    assert all(norm.bias.any() for norm in norms)
    agent.intervene_now()
    assert not any(norm.bias.any() for norm in norms)
    torch.testing.assert_close(agent.critic.target.state_dict(), agent.critic.network.state_dict())


@pytest.mark.parametrize("architecture", [Residual, Noisy])
def test_injection_keeps_the_outputs_of_the_critics_and_of_their_targets(architecture):
    agent, x = sac("injection-both", architecture), torch.randn(9, 5)
    updated(agent, 3)
    before = agent.critic.network(x), agent.critic.target(x)
    agent.intervene_now()
    assert all(map(torch.equal, before, (agent.critic.network(x), agent.critic.target(x))))
    new = [
        {key: value for key, value in network.state_dict().items() if ".new." in key}
        for network in (agent.critic.network, agent.critic.target)
    ]
    assert new[0] and not any(weight.requires_grad for weight in agent.critic.target.parameters())
    torch.testing.assert_close(*new)


class Normed(Noisy):
    def __init__(self, inputs, outputs, hidden_units):
        super().__init__(inputs, outputs, hidden_units)
        del self[3]


@pytest.mark.slow
@pytest.mark.filterwarnings("error:The update runs uncompiled")
@pytest.mark.parametrize(
    ("name", "architecture"),
    [
        ("cbp+adalin", Residual),
        ("injection-both", Residual),
        ("cbp", Normed),
        ("injection-both", Normed),
    ],
)
def test_a_deterministic_architecture_stays_compiled(name, architecture, uncompiled_graphs):
    agent = sac(name, architecture, compile=True)
    torch.testing.assert_close(updated(agent, 6), updated(sac(name, architecture), 6))
    assert agent.compiler.compiled


@pytest.mark.parametrize("name", ["redo", "r3-init", "r3-auto", "cbp+adalin", "injection-both"])
def test_resnet18_learns_in_the_classifier(name):
    s = Classifier.Settings(
        hidden_units=16, batch_size=8, learning_rate=0.02, compile=False, adalin="adalin" in name
    )
    agent = Classifier((3, 8, 8), 4, 8, s, methods=methods_for(name, 1), architecture=ResNet18)
    agent.set_task(torch.randn(8, 3, 8, 8, generator=seeded(0)), torch.arange(8) % 4)
    agent.start_epoch(0, 0)
    agent.update()
    first = agent.metrics()["loss"]
    agent.intervene_now()
    updated(agent, 8)
    assert agent.metrics()["loss"] < first


@pytest.mark.slow
def test_resnet18_runs_on_its_benchmark_resumes_exactly_and_can_be_inspected():
    data = np.random.default_rng(0)
    x, y = data.integers(256, size=(40, 8, 8, 3), dtype=np.uint8), np.arange(40) % 10
    np.savez("images.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    small = {"data": "images.npz", "hidden_units": 16, "epochs": 1, "compile": False}
    for out, tasks in ("whole", 2), ("halves", 1):
        name, benchmark = "resnet18+r3-init", "class-incremental-cifar100"
        zoo.train_continual(name, benchmark, out=out, tasks=tasks, **small)
    zoo.resume("halves", tasks=2)
    assert Path("whole/tasks.csv").read_text() == Path("halves/tasks.csv").read_text()
    inspect([Path("whole")], Path("look"), [])
    assert pd.read_csv("look/units.csv").layer.nunique() == 17


def test_settings_reach_the_constructor_by_name():
    assert unused_settings(Noisy) >= {"hidden_layers", "activation", "conv_channels"}
    assert not unused_settings(Noisy) & {"hidden_units", "dropout", "adalin"}
    s = Classifier.Settings(hidden_units=7, dropout=0.1)
    model = built(Noisy, (2, 3), 4, s, seeded(0)).model
    assert model[0].weight.shape == (7, 6) and model[3].p == 0.1


def faulty(function, **modules):
    class Faulty(Model):
        def __init__(self, inputs, outputs):
            super().__init__(function, out=nn.Linear(inputs, outputs), **copy.deepcopy(modules))

    return Faulty


@pytest.mark.parametrize(
    ("name", "architecture", "message"),
    [
        ("sac", nn.LSTMCell, "must give a tensor of shape"),
        ("sac", nn.Conv1d, "must take .inputs, outputs. or"),
        ("sac", faulty(lambda m, x: F.dropout(m.out(x))), "random numbers in evaluation mode"),
        ("sac", faulty(lambda m, x: m.out(x), idle=nn.Linear(1, 1)), "does not use its idle"),
        ("redo", faulty(lambda m, x: m.out(x)), "redo finds no layer of the actor to treat"),
        ("adalin", faulty(lambda m, x: m.out(x)), "finds no hidden layer with"),
    ],
)
def test_an_architecture_that_cannot_work_is_refused(name, architecture, message):
    with pytest.raises(ValueError, match=message):
        sac(name, architecture)
