import copy

import numpy as np
import pytest
import torch
from helpers import OF_ANY_INTERVENTION, advance, differing, make, tensors
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn

from zoo.agents.r3 import ridge_reset


def matrix(layer, index=...):
    columns = [layer.weight[index]] + ([] if layer.bias is None else [layer.bias[index][:, None]])
    return torch.cat(columns, 1).detach().double().numpy()


def least_squares(current, reference, inputs, beta, rescale=True):
    """Equation 1 of the paper plus 1e-6 ‖W‖², written as one tall system."""
    x = inputs.double().numpy()
    x = np.hstack([x, np.ones((len(x), current.shape[1] - x.shape[1]))]) / np.sqrt(len(x))
    if rescale:
        reference = reference * np.linalg.norm(current) / np.linalg.norm(reference)
    eye = np.eye(x.shape[1])
    left = np.vstack([x, np.sqrt(beta) * eye, 1e-3 * eye])
    right = np.vstack([x @ current.T, np.sqrt(beta) * reference.T, 0 * current.T])
    return np.linalg.lstsq(left, right, rcond=None)[0].T


@given(
    seed=st.integers(0, 1000),
    samples=st.integers(1, 40),
    dead=st.integers(0, 6),
    beta=st.sampled_from([0, 0.01, 1, 10]),
    bias=st.booleans(),
)
@example(seed=0, samples=30, dead=3, beta=0, bias=True)
@example(seed=0, samples=2, dead=6, beta=0, bias=True)
def test_the_result_is_the_least_squares_solution(seed, samples, dead, beta, bias):
    torch.manual_seed(seed)
    layer, reference = nn.Linear(6, 4, bias), nn.Linear(6, 4, bias)
    inputs = torch.randn(samples, 6).relu()
    inputs[:, :dead] = 0
    expected = least_squares(matrix(layer), matrix(reference), inputs, beta)
    weight = layer.weight
    ridge_reset(layer, reference, inputs, beta=beta)
    assert layer.weight is weight
    np.testing.assert_allclose(matrix(layer), expected, atol=1e-6)


def test_the_reference_may_be_a_matrix_and_the_inputs_may_have_more_axes():
    torch.manual_seed(0)
    layer, reference, inputs = nn.Linear(5, 3), nn.Linear(5, 3), torch.randn(4, 6, 5)
    nn.init.zeros_(reference.bias)
    expected = least_squares(matrix(layer), matrix(reference), inputs.flatten(0, 1), 1)
    for form in (reference.weight, torch.tensor(matrix(reference))):
        ridge_reset(changed := copy.deepcopy(layer), form, inputs)
        np.testing.assert_allclose(matrix(changed), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("reference", "inputs", "beta"),
    [
        (torch.ones(3, 9), torch.ones(4, 5), 1),
        (torch.ones(3, 5), torch.ones(4, 2), 1),
        (torch.ones(3, 5), torch.ones(0, 5), 1),
        (torch.ones(3, 5), torch.full((4, 5), torch.nan), 1),
        (torch.zeros(3, 5), torch.ones(4, 5), 1),
        (torch.ones(3, 5), torch.ones(4, 5), -1),
    ],
)
def test_bad_arguments_leave_the_layer_alone(reference, inputs, beta):
    layer = nn.Linear(5, 3)
    before = tensors(layer)
    with pytest.raises(ValueError):
        ridge_reset(layer, reference, inputs, beta)
    assert not differing(before, tensors(layer))


def test_the_agent_resets_each_network_toward_its_own_initial_weights():
    agent, twin, start = make("r3-init", 20), make("r3-init", 20), make("sac")
    agent.intervene_now()
    for ours, old, initial in zip(agent.parts, twin.parts, start.parts, strict=True):
        inputs = old.network[0](twin.probe(old, 2048).inputs).detach()
        for i in (0, 1) if old.name == "critic" else (...,):
            current, reference = matrix(old.network[1], i), matrix(initial.network[1], i)
            expected = least_squares(current, reference, inputs[i], 1)
            np.testing.assert_allclose(matrix(ours.network[1], i), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"actor/network/1", "critic/network/1"}),
        ({"networks": "actor", "layers": 2}, {"actor/network/0", "actor/network/1"}),
        ({"networks": "critic", "reset_targets": True}, {"critic/network/1", "critic/target/1"}),
        ({"networks": "actor", "reset_optimizer": True}, {"actor/network/1", "actor/optimizer/1"}),
    ],
)
def test_a_reset_touches_only_what_the_settings_name(settings, expected):
    agent = make("r3-init", 5, **settings)
    before = tensors(agent)
    agent.intervene_now()
    changed = differing(before, tensors(agent)) - OF_ANY_INTERVENTION
    assert {name.split(".")[0] for name in changed} == expected


@pytest.mark.parametrize(
    ("agent", "initial", "kept"),
    [("r3-init", True, True), ("r3-new", False, True), ("r3-redraw", False, False)],
)
def test_a_huge_beta_shows_each_variants_reference(agent, initial, kept):
    agent = make(agent, beta=1e9)
    directions = []
    for _ in range(3):
        weight = agent.actor.network[1].weight.detach()
        directions.append(weight / weight.norm())
        assert advance(agent, 3).intervene_now()["actor_share_moved"] == pytest.approx(1, abs=1e-3)
    assert torch.allclose(directions[0], directions[1], atol=1e-5) == initial
    assert torch.allclose(directions[1], directions[2], atol=1e-5) == kept
