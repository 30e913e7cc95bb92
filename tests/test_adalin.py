import math

import pytest
import torch
from helpers import make
from torch import nn

from zoo.agents.adalin import AdaLin

BASES = {
    "relu": nn.ReLU(),
    "leaky_relu": nn.LeakyReLU(0.01),
    "tanh": nn.Tanh(),
    "gelu": nn.GELU(),
    "silu": nn.SiLU(),
    "elu": nn.ELU(),
}


def value_and_gradients(module, x):
    x = x.clone().requires_grad_()
    y = module(x)
    return y, *torch.autograd.grad(y.square().sum(), [x, *module.parameters()])


@pytest.mark.parametrize("shape", [(9, 4), (2, 4, 5), (2, 4, 4, 4)])
def test_on_relu_it_is_prelu(shape):
    torch.manual_seed(0)
    ours, prelu, x = AdaLin(4), nn.PReLU(4), torch.randn(shape)
    prelu.weight.data = ours.alpha.detach()
    torch.testing.assert_close(value_and_gradients(ours, x), value_and_gradients(prelu, x))


@pytest.mark.parametrize("base", BASES)
def test_it_follows_the_formula_and_no_gradient_passes_through_the_gate(base):
    x = torch.linspace(-12, 12, 4800, dtype=torch.double)[:, None].requires_grad_()
    slope = torch.autograd.grad(BASES[base](x).sum(), x)[0]
    gate = torch.cos(math.pi / 2 * slope.abs() / slope.abs().max())
    module = AdaLin(1, base=base).double()
    y = module(x)
    torch.testing.assert_close(y, BASES[base](x) + module.alpha * x * gate, atol=5e-4, rtol=0)
    gradient = torch.autograd.grad(y.sum(), x)[0]
    torch.testing.assert_close(gradient, slope + module.alpha * gate, atol=2e-4, rtol=0)


def test_the_gate_is_computed_in_float32():
    module, x = AdaLin(1, "tanh"), torch.linspace(-3, 3, 99)[:, None].bfloat16()
    gate = torch.cos(math.pi / 2 * (1 - x.float().tanh().square()))
    assert torch.equal(module(x), x.tanh() + (module.alpha * (x * gate)).bfloat16())


def test_an_ambiguous_axis_must_be_named():
    x = -torch.ones(1, 4, 4)
    with pytest.raises(ValueError, match="`dim`"):
        AdaLin(4)(x)
    module = AdaLin(4, dim=-1)
    torch.testing.assert_close(module(x)[0, 0], -module.alpha)


@pytest.mark.parametrize("base", BASES)
@pytest.mark.parametrize(
    ("sharing", "count"), [("unit", 32), ("layer", 2), ("network", 1), ("fixed", 32)]
)
def test_each_sharing_learns_its_own_number_of_alphas(base, sharing, count):
    agent = make("adalin", 3, activation=base, adalin_alpha=sharing)

    def alphas(network):
        return torch.cat([p for name, p in network.named_parameters() if "alpha" in name], -1)

    assert alphas(agent.actor.network).shape == (count,)
    start = alphas(agent.critic.initial)
    assert start.shape == (2, count) and start.min() >= 0 and start.max() < 1
    for network in (agent.critic.network, agent.critic.target):
        assert torch.equal(alphas(network), start) == (sharing == "fixed")
