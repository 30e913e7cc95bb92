"""`zoo.attach`: every method on a user's own model, optimiser and loop."""

import copy
import functools
import io
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import zoo
from zoo.agents.classifier import Classifier
from zoo.agents.core.seeds import seeded
from zoo.agents.method import Periodic
from zoo.agents.redo import ReDo
from zoo.config.methods import built_in, configured

# Settings with which each acts within a few steps
METHODS = {
    "redo": {"period": 3, "threshold": 0.7},
    "r3-init": {"period": 3, "reset_optimizer": True},
    "r3-new": {"period": 3},
    "r3-redraw": {"period": 3},
    "r3-auto": {"period": 3},
    "full-reset": {"period": 3},
    "layer-reset": {"period": 3},
    "shrink-perturb": {"period": 3},
    "injection": {"period": 3},
    "l2-init": {"strength": 0.5},
    "wasserstein": {"strength": 0.5},
    "cbp": {"maturity": 1, "replacement_rate": 0.1},
    "adalin": {},
    "fire": {"period": 3},
    "nap": {"norm_decay": 0.1},
    "regrama": {"period": 3, "threshold": 0.7},
    "spectral": {"strength": 0.5},
    "parseval": {"strength": 0.01},
    "weight-clip": {"kappa": 0.5},
    "redo+l2-init": {"period": 3, "threshold": 0.7, "strength": 0.5},
    "adalin+injection": {"period": 3},
}


def mlp():
    return nn.Sequential(nn.Linear(6, 9), nn.ReLU(), nn.Linear(9, 9), nn.ReLU(), nn.Linear(9, 3))


class Convolutional(nn.Module):
    """Functional activations, in-place operations, a norm, dropout and a residual block."""

    shape = (12, 2, 6, 6)

    def __init__(self):
        super().__init__()
        self.stem, self.norm = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4)
        self.first, self.second = (nn.Conv2d(4, 4, 3, padding=1) for _ in range(2))
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        x = F.relu(self.norm(self.stem(x)), inplace=True)
        y = self.second(F.dropout(self.first(x).relu(), 0.1, self.training))
        y += x
        y.relu_()
        return self.head(y.mean((2, 3)))


class Encoder(nn.Module):
    """PyTorch's own transformer, with the sequence first and a mask."""

    shape = (12, 5, 8)

    def __init__(self):
        super().__init__()
        layer = nn.TransformerEncoderLayer(8, 2, 16)
        self.encoder = nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)
        self.head = nn.Linear(8, 3)

    def forward(self, x):
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1], x.device)
        return self.head(self.encoder(x.transpose(0, 1), mask=mask)[-1])


class Loop:
    """A plain training loop. Each step's batch and dropout depend only on its number."""

    def __init__(
        self, name, make=mlp, optimizer=torch.optim.Adam, first_seed=0, device="cpu", **options
    ):
        torch.manual_seed(first_seed)
        self.model, self.device = make().to(device), device
        self.optimizer = optimizer(self.model.parameters(), lr=0.01)
        options = {"quiet": True, "loss": self.loss} | METHODS.get(name, {}) | options
        self.methods = name and zoo.attach(self.model, self.optimizer, name, **options)

    def loss(self):
        return F.cross_entropy(self.model(self.x), torch.arange(12, device=self.device) % 3)

    def closure(self):
        self.optimizer.zero_grad()
        loss = self.loss() + (self.methods.penalty() if self.methods else 0)
        loss.backward()
        return loss

    def run(self, stop, start=0):
        for step in range(start, stop):
            torch.manual_seed(step)
            self.x = torch.randn(getattr(self.model, "shape", (12, 6))).to(self.device)
            self.optimizer.step(self.closure)
            self.report = self.methods and self.methods.step()
        return torch.cat([x.flatten() for x in self.model.state_dict().values()])


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("name", METHODS)
def test_an_attached_method_equals_the_same_in_the_classifier(name, optimizer):
    settings = Classifier.Settings(
        hidden_units=9,
        batch_size=12,
        learning_rate=0.01,
        adam_eps=1e-4,
        optimizer=optimizer,
        adalin="adalin" in name,
        layer_norm=name == "nap",
        compile=False,
        precision="float32",
    )
    methods = configured({label: built_in(label)[1] for label in name.split("+")}, METHODS[name])
    agent = Classifier((6,), 3, 12, settings, methods=methods)
    x, y = torch.randn(12, 6, generator=seeded(0)), torch.arange(12) % 3
    agent.set_task(x, y)
    agent.start_epoch(0, 0)

    model, layers = mlp(), agent.classifier.network.layers
    for ours, theirs in zip(model[::2], layers, strict=True):
        ours.load_state_dict({"weight": theirs.weight, "bias": theirs.bias})
    for place in (3, 1) if settings.layer_norm else ():
        model.insert(place, nn.LayerNorm(9))
    kind = {"adam": lambda p, lr: torch.optim.Adam(p, lr, eps=1e-4), "sgd": torch.optim.SGD}
    optim, loss = kind[optimizer](model.parameters(), 0.01), lambda: F.cross_entropy(model(x), y)
    sized = {"reset_batch_size": 12} if re.search("redo|r3|regrama", name) else {}
    attached = zoo.attach(model, optim, name, loss=loss, **METHODS[name], **sized)
    loss()
    if "adalin" in name:  # The classifier draws α between its weights.
        for ours, theirs in zip(model[:4:2], layers, strict=False):
            ours.adalin.alpha.data.copy_(theirs.alpha)

    for step in range(1, 8):
        agent.update()
        if step % 3 == 0:
            agent.intervene_now()
        optim.zero_grad()
        (loss() + attached.penalty()).backward()
        optim.step()
        attached.step()
        with torch.no_grad():
            torch.testing.assert_close(model(x), agent.classifier.network(x), atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize("make", [mlp, Convolutional, Encoder])
@pytest.mark.parametrize("name", METHODS)
def test_every_method_acts_and_resumes_exactly(name, make):
    loop, resumed = Loop(name, make), Loop(name, make, first_seed=1)
    loop.run(4)
    torch.save([x.state_dict() for x in (loop.methods, loop.model, loop.optimizer)], "state.pt")
    owners = resumed.methods, resumed.model, resumed.optimizer
    for owner, state in zip(owners, torch.load("state.pt", weights_only=True), strict=True):
        owner.load_state_dict(state)
    loop.methods.measures()
    end = loop.run(7, 4)
    assert end.isfinite().all() and torch.equal(resumed.run(7, 4), end)
    assert not torch.equal(Loop(None, make).run(7), end)


@pytest.mark.parametrize("make", [mlp, Convolutional, Encoder])
def test_until_it_intervenes_training_is_as_without_it(make):
    loop = Loop("redo", make, period=100)
    loop.run(2)
    state = torch.get_rng_state()
    figures = loop.methods.measures()
    assert torch.equal(state, torch.get_rng_state()) and loop.model.training
    assert all(0 < x["effective_rank"] <= 16 and x["gradient_norm"] > 0 for x in figures.values())
    assert torch.equal(loop.run(5, 2), Loop(None, make).run(5))


OPTIMIZERS = [
    kind
    for kind in vars(torch.optim).values()
    if isinstance(kind, type) and kind.__name__ not in ("Optimizer", "SparseAdam", "Muon")
]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_after_a_full_reset_any_optimiser_is_like_a_new_one(optimizer):
    loop, new = Loop("full-reset", optimizer=optimizer), Loop(None, optimizer=optimizer)
    loop.run(3)
    new.model.load_state_dict(loop.model.state_dict())
    assert torch.equal(loop.run(5, 3), new.run(5, 3))
    if optimizer is torch.optim.LBFGS:  # Without a line search it is easily thrown off.
        optimizer = functools.partial(optimizer, line_search_fn="strong_wolfe")
    for name in ("adalin+injection", "redo"):
        assert Loop(name, optimizer=optimizer).run(5).isfinite().all()


def test_with_two_optimisers_a_new_parameter_joins_the_one_that_can_take_it():
    model = mlp()
    matrices, others = ([x for x in model.parameters() if x.ndim == n] for n in (2, 1))
    optimizers = torch.optim.Muon(matrices), torch.optim.AdamW(others)
    zoo.attach(model, optimizers, "adalin")
    model(torch.randn(4, 6))
    assert [len(x.param_groups[0]["params"]) for x in optimizers] == [3, 5]


def test_r3_on_a_convolution_solves_the_ridge_problem():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 3, 3, 2, 1), nn.ReLU(), nn.Flatten(), nn.Linear(27, 1))
    model, x = model.double(), torch.randn(20, 2, 6, 6, dtype=torch.float64)
    methods = zoo.attach(model, torch.optim.SGD(model.parameters()), "r3-init", beta=0.5)

    def rows():
        return torch.cat([model[0].weight.flatten(1), model[0].bias[:, None]], 1).detach()

    model(x)
    initial = rows()
    model[0].weight.data += torch.randn_like(model[0].weight)
    current = rows()
    methods.intervene()
    a = F.pad(F.unfold(x, 3, padding=1, stride=2).mT.flatten(0, 1), (0, 1), value=1) / 180**0.5
    pull, goal = 0.5**0.5 * torch.eye(19).double(), initial * current.norm() / initial.norm()
    best = torch.linalg.lstsq(torch.cat([a, pull]), torch.cat([a @ current.T, pull @ goal.T]))
    torch.testing.assert_close(rows(), best.solution.T, atol=1e-5, rtol=0)


@pytest.mark.parametrize("make", [mlp, Convolutional, Encoder])
def test_injection_keeps_the_outputs_and_then_only_the_new_head_learns(make):
    loop = Loop("injection", make, period=100)
    loop.run(2)
    head = [x for x in loop.model.modules() if isinstance(x, nn.Linear)][-1]
    with torch.no_grad():
        before, weight = loop.model.eval()(loop.x), head.weight.clone()
        loop.methods.intervene()
        assert torch.equal(loop.model(loop.x), before)
    new = {x: x.clone() for name, x in loop.model.train().named_parameters() if ".new." in name}
    loop.run(4, 2)
    assert len(new) == 4 and not any(map(torch.equal, new, new.values()))
    assert torch.equal(head.weight, weight)


def test_an_injected_head_drops_the_same_units_three_times():
    loop = Loop("injection", lambda: nn.Sequential(*mlp()[:4], nn.Dropout(), nn.Linear(9, 3)))
    loop.run(2)
    losses = []
    for _ in range(2):
        torch.manual_seed(0)
        losses.append(loop.loss())
        loop.methods.intervene()
    assert losses[0] == losses[1]


def test_adalin_replaces_functional_activations_also_in_copies_of_the_model():
    loop = Loop("adalin", Convolutional)
    loop.run(2)
    m, x = loop.model.eval(), loop.x

    def prelu(layer, z):  # AdaLin on a ReLU
        return F.prelu(z, layer.adalin.alpha)

    h = prelu(m.stem, m.norm(F.conv2d(x, m.stem.weight)))
    y = prelu(m.first, F.conv2d(h, m.first.weight, m.first.bias, padding=1))
    y = prelu(m.second, F.conv2d(y, m.second.weight, m.second.bias, padding=1) + h)
    expected = m.head(y.mean((2, 3)))
    copies = copy.deepcopy(m), pickle.loads(pickle.dumps(m))
    torch.testing.assert_close(m(x), expected)
    m.head.weight.data.zero_()
    for twin in copies:
        torch.testing.assert_close(twin(x), expected)
    with pytest.raises(ValueError, match="ran outside the method in which AdaLin"):
        m.stem(x)


@pytest.mark.parametrize("name", ["redo", "adalin"])
def test_a_bare_transformer_with_padding_and_batches_of_several_lengths(name, capsys):
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, 0.0, batch_first=True)
    model = nn.TransformerEncoder(layer, 2)
    model.layers[1].linear1.bias.data[3] = -100
    methods = zoo.attach(model, torch.optim.AdamW(model.parameters()), name)
    for length in (4, 6):
        x, padded = torch.randn(5, length, 8), (torch.arange(length) > 2).expand(5, -1)
        before = model(x, src_key_padding_mask=padded)
    said = capsys.readouterr().err
    assert "treats layers.0.linear1, layers.1.linear1\n" in said and "layers.0.self_attn" in said
    assert methods.measures().keys() == {"layers.0.linear1", "layers.1.linear1"}
    if name == "redo":
        assert methods.intervene() == {"recycled": 1}
    with torch.no_grad():  # PyTorch's fused path
        after = model.eval()(x, src_key_padding_mask=padded)
    torch.testing.assert_close(after[:, :3], before[:, :3])


def test_it_remembers_copies_of_the_latest_training_inputs_only():
    model, buffer = mlp(), torch.zeros(4, 6)
    methods = zoo.attach(model, torch.optim.SGD(model.parameters()), "redo", reset_batch_size=8)
    for value in range(5):
        model(buffer.fill_(value))
    with torch.no_grad():
        model(buffer.fill_(-1))
    copy.deepcopy(model)(buffer)
    model.eval()(buffer)
    inputs = methods.probe(methods.part, 100, seeded(0)).inputs
    assert sorted(inputs[:, 0].tolist()) == [3] * 4 + [4] * 4


@pytest.mark.parametrize("name", ["shrink-perturb", "full-reset", "l2-init", "r3-init", "redo"])
def test_a_layer_that_is_left_gets_no_treatment(name):
    loop, plain = Loop(name, leave=["0"]), Loop(None)
    loop.run(1), plain.run(1)
    if name == "l2-init":
        assert torch.autograd.grad(
            loop.methods.penalty(), loop.model[0].bias, allow_unused=True
        ) == (None,)
    else:
        loop.methods.intervene()
        assert torch.equal(loop.model[0].weight, plain.model[0].weight)
        assert not torch.equal(loop.model[2].weight, plain.model[2].weight)


class Halve(Periodic):
    def reset(self, part):
        part.network.heads[0].weight.mul_(0.5)
        return {"halved": 1}


def test_a_method_may_be_a_class_an_object_or_a_file():
    Path("mine.py").write_text(
        "from zoo.agents.method import Periodic\n"
        "class Mine(Periodic):\n    def reset(self, part):\n        return {'calls': 1}\n"
    )
    model, redo = mlp(), ReDo(ReDo.Settings(period=1, threshold=100))
    optimizer = torch.optim.SGD(model.parameters())
    methods = zoo.attach(model, optimizer, [Halve, redo, "mine.py"], Halve={"period": 2})
    model(torch.randn(4, 6))
    assert methods.step() == {"ReDo.recycled": 18}
    assert methods.intervene() == {"Halve.halved": 1, "ReDo.recycled": 18, "mine.calls": 1}
    methods.detach()
    zoo.attach(model, optimizer, "cbp")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("sac", {}, "sac is not a method"),
        ("rdeo", {}, "Did you mean redo"),
        ("redo+redo", {}, "each only once"),
        ("r3-init+r3-new", {}, "cannot be combined"),
        ("redo", {"perod": 1}, "Did you mean period"),
        ("injection", {"hidden_layers": 2}, "does nothing here"),
        ("redo", {"adalin_alpha": "layer"}, "does nothing without adalin"),
        ("r3-auto", {"loss": None}, "judges by the loss"),
        ("redo", {"leave": ["head"]}, "leave names 'head'"),
        ("redo", {"leave": "0"}, "must be a list"),
        ("redo", {"forward": "predict"}, "has no method predict"),
        ("redo", {"treat": ["4"]}, "redo finds no layer.*as you asked"),
        ("l2-init", {"leave": ["*"]}, "no parameter"),
        ("redo", {"automatic": True}, "Leave out your"),
    ],
)
def test_what_cannot_work_is_refused(name, options, message):
    with pytest.raises(zoo.ZooError, match=message):
        Loop(name, **options).run(1)


def test_another_models_optimiser_and_a_second_attachment_are_refused():
    loop = Loop("redo")
    with pytest.raises(zoo.ZooError, match="trains none of this model's"):
        zoo.attach(mlp(), loop.optimizer, "redo")
    with pytest.raises(zoo.ZooError, match="has methods already"):
        zoo.attach(loop.model, loop.optimizer, "cbp")


@pytest.mark.parametrize(
    ("name", "bypass", "message"),
    [
        ("l2-init", False, "Add methods.penalty"),
        ("cbp", False, "Call methods.step"),
        ("redo", False, "Call methods.step"),
        ("redo", True, "seen no call of Sequential.forward"),
    ],
)
def test_a_loop_that_leaves_the_methods_out_is_stopped(name, bypass, message):
    loop = Loop(name)
    with pytest.raises(zoo.ZooError, match=message):
        for _ in range(10):
            (loop.model[:] if bypass else loop.model)(torch.randn(4, 6)).sum().backward()
            if name == "l2-init":
                loop.methods.penalty()  # It is not added.
            loop.optimizer.step()


@pytest.mark.parametrize("name", ["redo", "cbp", "full-reset"])
@pytest.mark.parametrize("change", ["freeze", "unfreeze", "replace"])
def test_a_model_that_has_changed_is_refused(name, change):
    loop = Loop(name)
    loop.model[0].requires_grad_(change != "unfreeze")
    loop.run(1)
    loop.model[0].requires_grad_(True)
    if change == "replace":
        loop.model[4] = nn.Linear(9, 5)
    loop.model[4].requires_grad_(change != "freeze")
    with pytest.raises(zoo.ZooError, match=r"[04]\.weight has been frozen, unfrozen, added"):
        loop.run(3, 1)


class Tasks(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.heads = mlp()[:4], nn.ModuleList(nn.Linear(9, 3) for _ in range(2))

    def forward(self, x, task):
        return self.heads[task](self.body(x))


def test_recycling_keeps_the_outputs_of_another_tasks_head():
    torch.manual_seed(0)
    model, x = Tasks(), torch.randn(256, 6)
    for layer in model.body[::2]:
        layer.bias.data[:5] = -100
    methods = zoo.attach(model, torch.optim.SGD(model.parameters()), "redo")
    before = [model(x, task) for task in range(2)]
    assert methods.intervene()["recycled"] >= 5
    torch.testing.assert_close([model(x, task) for task in range(2)], before)
    assert "leaves body.2 (heads.1 did not run" in methods.summary()


@pytest.mark.parametrize("name", ["redo", "r3-init", "cbp", "adalin"])
def test_inputs_may_come_from_another_module_under_autocast(name):
    loop, backbone = Loop(name), nn.Linear(6, 6)
    loop.loss = torch.autocast("cpu")(lambda: loop.model(backbone(loop.x)).float().square().mean())
    assert loop.run(4).isfinite().all()


@pytest.mark.parametrize("norm", [nn.LayerNorm, nn.RMSNorm, nn.BatchNorm1d])
def test_the_summary_says_when_recycling_changes_the_outputs(norm):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(6, 9), norm(9), nn.ReLU(), nn.Linear(9, 3)).eval()
    model[0].bias.data[2], x = -10, torch.randn(64, 6)
    methods = zoo.attach(model, torch.optim.SGD(model.parameters()), "redo")
    before = model(x)
    assert methods.intervene()["recycled"]
    assert ("changes the outputs" in methods.summary()) != torch.allclose(model(x), before)


def test_a_method_object_with_a_period_needs_its_steps():
    model = mlp()
    optimizer = torch.optim.SGD(model.parameters())
    zoo.attach(model, optimizer, ReDo(ReDo.Settings(period=5)))
    with pytest.raises(zoo.ZooError, match="Call methods"):
        for _ in range(10):
            model(torch.randn(4, 6)).sum().backward()
            optimizer.step()


@pytest.mark.parametrize("name", ["redo", "adalin"])
def test_a_model_takes_new_methods_only_after_detaching(name):
    loop = Loop(name)
    loop.run(1)
    with pytest.raises(zoo.ZooError, match="has methods already"):
        zoo.attach(loop.model, loop.optimizer, "cbp")
    loop.methods.detach()
    assert ("forward" in vars(loop.model)) == (name == "adalin")
    with pytest.raises(zoo.ZooError, match="have been detached"):
        loop.methods.step()
    zoo.attach(loop.model, loop.optimizer, "cbp")


@pytest.mark.parametrize("name", ["redo", "adalin", "injection"])
def test_what_would_part_the_replicas_is_refused(name, monkeypatch):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda: 2)
    with pytest.raises(zoo.ZooError, match="replicas would"):
        Loop(name)


@pytest.mark.slow
def test_a_compiled_model_is_treated_alike_or_refused():
    loop, refused = Loop("redo+l2-init"), Loop("injection")
    for x in (loop, refused):
        x.model = torch.compile(x.model, backend="aot_eager")
    torch.testing.assert_close(loop.run(7), Loop("redo+l2-init").run(7))
    with pytest.raises(zoo.ZooError, match="need a model without"):
        refused.run(1)


def test_automatic_steps_equal_those_by_hand():
    name = "redo+l2-init"
    loop = Loop(name, automatic=True)
    for step in range(7):
        torch.manual_seed(step)
        loop.x = torch.randn(12, 6)
        loop.optimizer.zero_grad()
        loop.loss().backward()
        loop.optimizer.step()
    torch.testing.assert_close(loop.run(0), Loop(name).run(7))


PAGE = (Path(__file__).parents[1] / "docs" / "attach.md").read_text()
FIRST, WITH_PPO = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[:2]


@pytest.mark.slow
def test_the_first_example_runs_says_what_the_docs_show_and_imports_no_simulator():
    check = "import sys; assert not {'gymnasium', 'mujoco', 'dm_control'} & {*sys.modules}"
    result = subprocess.run([sys.executable, "-c", FIRST + check], capture_output=True, text=True)
    assert result.returncode == 0 and result.stderr and result.stderr in PAGE, result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in METHODS if name not in ("r3-auto", "regrama")])
def test_stable_baselines_ppo_through_the_callback_of_the_docs(name):
    sb3 = pytest.importorskip("stable_baselines3")
    example = {}
    exec(WITH_PPO.partition("\nagent =")[0], example)

    def trained(callback):
        agent = sb3.PPO("MlpPolicy", "Pendulum-v1", n_steps=32, batch_size=16, n_epochs=2, seed=0)
        return agent.learn(96, callback)

    callback = example["Plasticity"](name, **METHODS[name])
    agent, plain = trained(callback), trained(None)
    assert callback.methods.updates == 12
    observation = torch.ones(1, 3)
    value = agent.policy.predict_values(observation)
    assert value.isfinite() and value != plain.policy.predict_values(observation)
    assert value == agent.policy(observation)[1]
    if name == "r3-init":
        assert (
            "treats mlp_extractor.policy_net.2, mlp_extractor.value_net.2\n"
            in callback.methods.summary()
        )
    if not re.search("adalin|injection", name):
        agent.save(file := io.BytesIO())
        assert sb3.PPO.load(file).policy.predict_values(observation) == value
