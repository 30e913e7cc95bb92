"""CrossQ (Bhatt et al., 2024): batch renormalisation in the place of target networks.

(s, a) and (s′, a′) pass through the critics as one batch, so that both have the same statistics.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from .core.buffer import Batch
from .core.part import Part
from .core.settings import Count, Decay, Positive
from .modern import ModernSAC
from .nets.dense import hidden_stack, initialized
from .nets.modes import Plan, Renormed, mode
from .nets.network import Network
from .nets.residual import with_variance


class Untargeted(Part):
    def average_target(self, retention: Tensor | float) -> None:
        pass


class CrossQ(ModernSAC):
    @dataclass(frozen=True, kw_only=True)
    class Settings(ModernSAC.Settings):
        hidden_units: Count = 2048
        actor_units: Count | None = 256
        actor_delay: Count = 3
        learning_rate: Positive = 1e-3
        adam_beta1: Decay = 0.5
        adam_eps: Positive = 1e-8
        entropy_per_action: float = -1.0

    drops = False

    def critic_outputs(self, batch: Batch, next_action: Tensor) -> tuple[Tensor, Tensor]:
        observations = torch.cat([batch.observation, batch.next_observation])
        both = self.critic.network(observations, torch.cat([batch.action, next_action]))
        outputs, following = both.chunk(2, 1)
        return outputs, following

    # A network uses its running statistics, unless the loss is its own.

    def critic_loss(self, batch: Batch, noise: Tensor) -> tuple[Tensor, Tensor]:
        with mode(self.actor.network, False):
            return super().critic_loss(batch, noise)

    def actor_loss(self, batch: Batch, noise: Tensor) -> tuple[Tensor, Tensor]:
        with mode(self.critic.network, False):
            return super().actor_loss(batch, noise)

    def with_modes(self) -> list[Network]:
        return [self.actor.network, self.critic.network]

    def build(self, observation_size: int, action_size: int, generator: torch.Generator) -> None:
        if self.architecture:
            raise ValueError("crossq needs its own networks")
        super().build(observation_size, action_size, generator)
        self.critic = Untargeted("critic", self.critic.network, self.critic.optimizer)
        self.plain = False

    def layout(self, plan: Plan, generator: torch.Generator) -> Network:
        layers = hidden_stack(plan.inputs, plan.s, plan.stack, Renormed)
        layers.append(Renormed(layers[-1].outputs, plan.outputs, None, plan.stack))
        for layer in layers:  # LeCun's
            with_variance(layer, 1 / layer.weight.shape[-1])
        return initialized([*layers], plan.s, generator).eval()
