"""BRO (Nauman et al., 2024): large residual quantile critics, optimistic exploration and resets.

`hidden_layers` counts the blocks. A second network, the explorer, shifts the actor's mean while
data are collected. It maximises mean Q + b · |Q₁ − Q₂| / 2 − w · KL. b and w are tuned to hold
that KL, from the actor, at `exploration_kl` for each action.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from .core.adam import Adam
from .core.buffer import Batch
from .core.recycle import reset_layers
from .core.settings import Count, NonNegative, Positive, setting
from .injection import InjectedHead
from .modern import ModernSAC
from .nets.dense import Dense
from .nets.modes import Plan
from .nets.network import Network
from .nets.residual import Block, as_head, residual
from .sac import LOG_STD_MAX, LOG_STD_MIN

RESETS = 15_000, 50_000, 250_000, 500_000, 750_000, 1_000_000, 1_500_000, 2_000_000  # transitions
NARROWING = 0.75  # the explorer's deviation ÷ the actor's
LOW, HIGH = -10.0, 7.5  # the bounds of log b and log w
FIRST = [math.atanh(2 * (math.log(x) - LOW) / (HIGH - LOW) - 1) for x in (1, 0.25)]


class BRO(ModernSAC):
    @dataclass(frozen=True, kw_only=True)
    class Settings(ModernSAC.Settings):
        hidden_units: Count = 512
        actor_units: Count | None = 256
        actor_layers: Count | None = 1
        layer_norm: bool = True
        critic_output: Literal["scalar", "categorical", "quantile"] = "quantile"
        bins: Annotated[int, ">= 2"] = 100
        target_value: Literal["min", "mean"] = "mean"
        actor_value: Literal["min", "mean"] = "mean"
        batch_size: Count = 128
        weight_decay: NonNegative = 1e-4
        adam_eps: Positive = 1e-8
        exploration_kl: Positive = setting(0.05, "from the actor to the explorer, for each action")
        resets: Annotated[int, ">= 0", "<= 8"] = setting(8, "how many of the paper's it makes")

    settings: Settings
    drops = False

    def learn(self) -> None:
        super().learn()
        if self.phase == 0:
            optimism, weight = (LOW + (HIGH - LOW) * (self.tuned.tanh() + 1) / 2).exp()
            batch = self.buffer[self.indices]
            loss, kl = self.explorer_loss(batch, self.noise[2], optimism.detach(), weight.detach())
            self.explorer_optimizer.step(loss)
            excess = kl.detach() / self.action_size - self.tensor_settings.exploration_kl.float()
            self.tuner.step((optimism - weight) * excess)

    def explorer_loss(
        self, batch: Batch, noise: Tensor, optimism: Tensor, weight: Tensor
    ) -> tuple[Tensor, Tensor]:
        action, kl = self.explore(batch.observation, noise)
        outputs = self.critic.network(batch.observation, action)
        spread = self.values.mean((x := self.values.estimate(outputs)).amax(0) - x.amin(0)) / 2
        bound = self.values.q(outputs).mean(0) + optimism * spread
        return (weight * kl - bound).mean(), kl.mean()

    def explore(self, observation: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The explorer's action, and its KL from the actor at equal deviations."""
        mean, raw = self.actor.network(observation).detach().chunk(2, -1)
        std = (LOG_STD_MIN + (LOG_STD_MAX - LOG_STD_MIN) * (raw.tanh() + 1) / 2).exp()
        shift = self.explorer(torch.cat([observation, mean], -1))
        return (mean + shift + NARROWING * std * noise).tanh(), (shift / std).square().sum(-1) / 2

    def policy(self, observation: ArrayLike, deterministic: bool) -> NDArray[np.float32]:
        if deterministic:
            return super().policy(observation, deterministic)
        with torch.inference_mode():
            x = torch.from_numpy(np.array(observation, np.float32)).to(self.device)
            shape = *x.shape[:-1], self.action_size
            noise = torch.randn(shape, generator=self.generator, device=self.device)
            return self.explore(x, noise)[0].cpu().numpy()

    def store(
        self,
        observation: ArrayLike,
        action: ArrayLike,
        reward: float,
        next_observation: ArrayLike,
        terminated: bool,
    ) -> None:
        if self.transitions in RESETS[: self.settings.resets]:
            self.start_over()
        self.transitions += 1
        super().store(observation, action, reward, next_observation, terminated)

    @torch.no_grad()
    def start_over(self) -> None:
        for part in self.parts:
            reset_layers(part, part.network.layers, self.reset_generator)
            for head in (x for x in part.network.modules() if isinstance(x, InjectedHead)):
                head.copy.load_state_dict(head.new.state_dict())
                part.copy_to_target(head.copy.layers)
        self.restarted(self.actor)
        self.explorer.redraw(self.reset_generator)
        self.tuned.copy_(torch.tensor(FIRST))
        for optimizer in (self.explorer_optimizer, self.tuner):
            optimizer.forget(optimizer.moments)

    def build(self, observation_size: int, action_size: int, generator: torch.Generator) -> None:
        s, device = self.settings, self.device
        if self.architecture or s.critic_output == "categorical":
            raise ValueError("bro needs its own networks, and no categorical critic")
        super().build(observation_size, action_size, generator)
        inputs = observation_size + action_size
        self.explorer = self.network(inputs, action_size, generator, gains=(0.01,))
        self.explorer.heads[0].get_parameter("bias").requires_grad_(False)
        self.explorer_optimizer = Adam(self.explorer.named_parameters(), s)
        quick = dataclasses.replace(s, adam_beta1=0.5, weight_decay=0.0)
        self.temperature_optimizer = Adam([("log_temperature", self.log_temperature)], quick)
        self.tuned = torch.tensor(FIRST, device=device, requires_grad=True)  # b and w, unsquashed
        self.tuner = Adam([("tuned", self.tuned)], dataclasses.replace(quick, learning_rate=3e-5))
        self.noise = torch.zeros(3, s.batch_size, action_size, device=device)
        self.transitions = 0

    def layout(self, plan: Plan, generator: torch.Generator) -> Network:
        s, stack = plan.s, plan.stack
        modules: list[nn.Module] = [first := Dense(plan.inputs, s.hidden_units, s, stack)]
        for _ in range(s.hidden_layers):
            inner = Dense(first.outputs, s.hidden_units, s, stack)
            normed = dataclasses.replace(s, activation="relu", adalin=False, adalin_alpha="unit")
            outer = Dense(inner.outputs, first.outputs, normed, stack)
            outer.activation, outer.activation_name, outer.hidden = None, "", False
            modules.append(Block(inner, outer))
        head = as_head(Dense(first.outputs, plan.outputs, None, stack), *plan.gains)
        return residual([*modules, head], s, generator)
