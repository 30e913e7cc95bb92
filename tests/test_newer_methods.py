"""The defining properties of fire, nap, regrama, spectral, parseval and weight-clip."""

import copy

import numpy as np
import pytest
import torch
from helpers import TOY, advance, differing, make, refused, saved, tensors, train
from torch import nn

import zoo
from zoo.agents.classifier import Classifier
from zoo.agents.core import measures
from zoo.agents.core.seeds import seeded
from zoo.agents.nap import NaP
from zoo.agents.sac import SAC
from zoo.config.methods import built_in, configured


def classifier(name, **settings):
    """A convolution of 4 channels, a dense layer and the head."""
    small = {"hidden_units": 6, "hidden_layers": 1, "conv_channels": (4,), "kernel_size": 3}
    s = Classifier.Settings(**small, batch_size=12, layer_norm=name == "nap", compile=False)
    methods = configured({name: built_in(name)[1]}, settings)
    agent = Classifier((2, 6, 6), 3, 12, s, methods=methods)
    agent.set_task(torch.randn(12, 2, 6, 6, generator=seeded(0)), torch.arange(12) % 3)
    agent.start_epoch(0, 0)
    return agent


@pytest.fixture(params=["critics", "convolution"])
def shaken(request, device):
    """Makes a method and a part whose weights have left their start, each critic's differently."""

    def build(name, **settings):
        if request.param == "critics":
            agent = make(name, 2, device=device, **settings)
        else:
            agent = classifier(name, **settings)
        part, generator = agent.parts[-1], seeded(1)
        for x in part.network.parameters():
            x.data += 0.3 * torch.randn(x.shape, generator=generator).to(x)
            if part.network.stack:
                x.data[1] *= 2
        return agent.methods[0], part

    return build


def each(network, layers=slice(None)):
    """The weight and the bias of each layer of each critic, as arrays."""
    return [
        tuple(x.detach().cpu().double().numpy()[index] for x in (layer.weight, layer.bias))
        for layer in network.layers[layers]
        for index in np.ndindex(layer.stack)
    ]


def rows(weight):
    return weight.reshape(len(weight), -1)


def gradients(method, part):
    """The penalty's, in the form of `each`."""
    method.penalty(part).backward()
    holder = copy.deepcopy(part.network)
    for x, source in zip(holder.parameters(), part.network.parameters(), strict=True):
        x.data = torch.zeros_like(x) if source.grad is None else source.grad
    return each(holder)


def attached(name, model, **options):
    methods = zoo.attach(model, torch.optim.SGD(model.parameters(), 0.1), name, **options)
    model(torch.randn(5, 4))
    return methods


@pytest.mark.parametrize("iterations", [2, 10, 60])
def test_fire_iterates_on_the_singular_values_and_keeps_the_vectors(shaken, iterations):
    method, part = shaken("fire", iterations=iterations)
    before = each(part.network)
    method.learner.intervene_now()
    for (old, old_bias), (new, bias) in zip(before, each(part.network), strict=True):
        assert (bias == old_bias).all()
        for place in np.ndindex(old.shape[2:]):
            u, values, v = np.linalg.svd(old[:, :, *place], full_matrices=False)
            values /= np.linalg.norm(values)
            for _ in range(iterations):
                values = 1.5 * values - 0.5 * values**3
            gain = np.sqrt(old.shape[0] / old.shape[1]) / np.prod(old.shape[2:])
            np.testing.assert_allclose(new[:, :, *place], gain * u * values @ v, atol=1e-5)
            assert iterations < 60 or np.allclose(values, 1)


def test_fire_restarts_the_targets_adam_and_the_temperature():
    agent = make("fire", 5, initial_temperature=0.5)
    agent.intervene_now()
    assert not differing(tensors(agent.critic.network), tensors(agent.critic.target))
    assert not any(x.any() for o in agent.optimizers() for x in tensors(o).values())
    assert agent.log_temperature.exp().item() == pytest.approx(0.5)


def test_nap_restores_the_norms_and_keeps_the_outputs_and_the_head(shaken):
    method, part = shaken("nap", norm_decay=0)
    x, head = method.probe(part, 12).inputs, tensors(part.network.layers[-1])
    before = part.network(x)
    method.learner.methods.after_step(part)
    torch.testing.assert_close(part.network(x), before, atol=2e-3, rtol=2e-3)
    assert not differing(head, tensors(part.network.layers[-1]))
    now, initial = (
        [np.linalg.norm(np.append(*pair)) for pair in each(network, slice(-1))]
        for network in (part.network, part.initial)
    )
    np.testing.assert_allclose(now, initial, rtol=1e-5)


def test_nap_decays_the_scale_toward_one_and_the_shift_toward_zero(shaken):
    method, part = shaken("nap", norm_decay=0.25)
    layer = part.network.layers[0]
    expected = 0.75 * layer.scale + 0.25, 0.75 * layer.shift
    method.learner.methods.after_step(part)
    torch.testing.assert_close((layer.scale, layer.shift), expected)


def test_nap_refuses_the_zoos_networks_without_layer_norm():
    assert "layer_norm" in refused("train", "nap", TOY, "--set", "layer_norm=false")
    assert "layer_norm" in refused("train", "nap", TOY, "--from", train(steps=12))
    with pytest.raises(ValueError, match="layer_norm"):
        SAC(3, 1, methods=[NaP()])


def test_nap_names_the_layers_that_have_no_norm():
    first = nn.Linear(4, 6), nn.LayerNorm(6, elementwise_affine=False), nn.ReLU()
    model = nn.Sequential(*first, nn.Linear(6, 6), nn.ReLU(), nn.Linear(6, 2))
    text = attached("nap", model).summary()
    assert "treats 0, 3" in text and "leaves 5" in text and "none follows 3." in text


def test_regrama_recycles_the_units_with_a_small_share_of_the_gradient(shaken):
    method, part = shaken("regrama", threshold=0.8)
    generator = torch.Generator().set_state(method.reset_generator.get_state())
    method.probe(part, 256, generator).loss().backward()
    expected = []
    for layer in part.network.groups:
        for index in np.ndindex(layer.stack):
            means = np.array([row.abs().mean().item() for row in layer.weight.grad[index]])
            expected += list(means / means.mean() <= 0.8)
    with torch.no_grad():
        report = method.reset(part)
    assert [b == 0 for _, bias in each(part.network, slice(-1)) for b in bias] == expected
    assert 0 < report["recycled"] == sum(expected) < len(expected)


def test_the_measure_counts_active_units_that_get_no_gradient():
    agent = make("sac", activation="tanh")
    agent.critic.network[1].weight.data[1, :, :4] = 0
    table = {(row["network"], row["layer"]): row for row in measures.plasticity(agent, 0)}
    assert table["critic1", 1]["grama_0.01"] == table["critic2", 1]["dormant_0.1"] == 0
    assert table["critic2", 1]["grama_0.01"] == 4 / 16


def test_an_attached_regrama_needs_the_loss():
    with pytest.raises(zoo.ZooError, match="regrama judges by the loss"):
        attached("regrama", nn.Linear(4, 2))


def test_spectral_has_the_gradient_of_the_largest_singular_value(shaken):
    method, part = shaken("spectral", strength=0.3)
    for _ in range(300):
        method.learner.methods.after_step(part)
    for (w, b), (to_w, to_b) in zip(each(part.network), gradients(method, part), strict=True):
        u, (top, *_), v = np.linalg.svd(rows(w))
        expected = 0.3 * 4 * top * (top**2 - 1) * np.outer(u[:, 0], v[0])
        np.testing.assert_allclose(rows(to_w), expected, atol=1e-3 * abs(expected).max())
        np.testing.assert_allclose(to_b, 0.3 * 4 * (b @ b) * b, rtol=1e-4)


def test_parseval_has_the_gradient_of_its_equation_and_leaves_the_head(shaken):
    method, part = shaken("parseval", strength=0.3)
    found, count = gradients(method, part), len(each(part.network, slice(-1)))
    for (w, _), (start, _), (to_w, _) in zip(
        each(part.network), each(part.initial), found[:count], strict=False
    ):
        w, values = rows(w), np.linalg.svd(rows(start), compute_uv=False)
        s = 2 if part.name == "critic" else np.mean(values**2)
        expected = 0.3 * (64 / len(w)) ** 2 * 4 * (w @ w.T - s * np.eye(len(w))) @ w
        np.testing.assert_allclose(rows(to_w), expected, atol=1e-4 * abs(expected).max())
    assert not any(to_w.any() for to_w, _ in found[count:]) and not any(b.any() for _, b in found)


def test_weight_clip_is_the_papers_for_pytorchs_initial_weights():
    agent = classifier("weight-clip", kappa=0.5)
    for x in agent.classifier.network.parameters():
        x.data.normal_(generator=seeded(0))
    before = each(agent.classifier.network)
    agent.methods.after_step(agent.classifier)
    for old, new in zip(before, each(agent.classifier.network), strict=True):
        bound = 0.5 / np.sqrt(old[0][0].size)
        np.testing.assert_allclose(np.append(*new), np.append(*old).clip(-bound, bound), rtol=1e-6)


def test_weight_clip_widens_for_orthogonal_weights_and_for_each_critic_alone():
    agent = make("weight-clip", hidden_units=64)
    [method], weight = agent.methods, agent.critic.network[1].weight
    assert not agent.notes()
    agent.critic.initial[1].weight[1] *= 2
    method.setup()
    weight.data.fill_(9)
    assert "8,192 weights" in agent.notes()[0]
    bound = 3 * np.sqrt(3 * 2 / 64)  # The variance of a uniform distribution is bound² / 3.
    advance(agent, 1)
    assert weight.amax((1, 2)).tolist() == pytest.approx([bound, 2 * bound])


@pytest.mark.parametrize("name", ["fire", "nap", "spectral", "parseval", "weight-clip"])
def test_what_is_left_or_frozen_stays_and_a_layer_of_zeros_can_learn(name):
    torch.manual_seed(0)
    model = nn.Sequential(
        *(nn.Linear(4, 6), nn.LayerNorm(6), nn.ReLU(), nn.Linear(6, 6), nn.ReLU()),
        *(nn.Linear(6, 6, bias=False), nn.ReLU(), nn.Linear(6, 2)),
    )
    model[0].bias.requires_grad_(False)
    model[5].weight.data.zero_()
    methods = attached(name, model, leave=["1", "3"])
    with torch.no_grad():
        methods.intervene() if name == "fire" else methods.step()
        for x in model.parameters():
            x += 5
    before = tensors(model)
    if (penalty := methods.penalty()).requires_grad:
        penalty.backward()
        torch.optim.SGD(model.parameters(), 1e-4).step()
    methods.intervene() if name == "fire" else methods.step()
    changed = differing(before, tensors(model))
    assert "0.weight" in changed and changed <= {"0.weight", "5.weight", "7.weight", "7.bias"}
    assert model[5].weight.isfinite().all() and model[5].weight.all()


@pytest.mark.parametrize(
    ("name", "state"),
    [("nap", "sizes"), ("parseval", "squared_gains"), ("weight-clip", "bounds")],
)
def test_a_branch_takes_its_scale_from_the_initial_weights_of_its_source(name, state):
    source = train(steps=20, layer_norm=True, learning_rate=0.05, seed=2)
    runs = zoo.train(name, TOY, source=source, steps=22, seed=3), train(name, steps=12, seed=2)
    branch, own = (tensors(saved(run)["agent"]["methods"][0][state]) for run in runs)
    assert own and not differing(branch, own)
