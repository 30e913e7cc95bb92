"""Soft Actor-Critic (Haarnoja et al., 2018), the learner of every agent in the zoo.

The details follow the code of SR-SAC (D'Oro et al., 2023).
"""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional as F

from .core.adam import Adam
from .core.buffer import Batch, ReplayBuffer
from .core.learner import Learner
from .core.part import Part, Probe
from .core.settings import Count, LearnerSettings, Positive, Report, Share, setting
from .nets.network import Network

LOG_STD_MIN, LOG_STD_MAX = -10.0, 2.0


def gaussian(head: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    mean, raw = head.chunk(2, -1)
    log_std = LOG_STD_MIN + (LOG_STD_MAX - LOG_STD_MIN) / 2 * (raw.tanh() + 1)
    return mean + log_std.exp() * noise, log_std


def squashed_gaussian(head: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """The action tanh(mean + std · noise), (..., actions), and its log-probability, (...)."""
    u, log_std = gaussian(head, noise)
    log_density = -noise.square() / 2 - log_std - math.log(2 * math.pi) / 2
    log_slope = 2 * (math.log(2) - u - F.softplus(-2 * u))  # log(1 − tanh² u), finite for any u
    return u.tanh(), (log_density - log_slope).sum(-1)


def q_values(critics: Network | None, observation: Tensor, action: Tensor) -> Tensor:
    """Both critics' values, (2, batch)."""
    assert critics is not None
    values: Tensor = critics(observation, action)
    return values.squeeze(-1)


class SAC(Learner):
    """Takes flat observations and gives actions in [-1, 1]."""

    @dataclass(frozen=True, kw_only=True)
    class Settings(LearnerSettings):
        discount: Share = setting(0.99, "γ")
        buffer_size: Count = setting(1_000_000, "the most transitions that are kept")
        target_retention: Share = setting(0.995, "what the target keeps of itself at each update")
        initial_temperature: Positive = setting(1.0, "the entropy's weight at the start")
        entropy_per_action: float = setting(-0.5, "the target entropy ÷ the action size")

    settings: Settings
    unsaved: tuple[str, ...] = ("indices", "noise")

    def learn(self) -> None:
        """The critics, their targets, the actor and the temperature, in that order."""
        batch = self.buffer[self.indices]
        critic_loss, mean_q = self.critic_loss(batch, self.noise[0])
        self.descend(self.critic, critic_loss)
        self.critic.average_target(self.tensor_settings.target_retention)

        actor_loss, entropy = self.actor_loss(batch, self.noise[1])
        self.descend(self.actor, actor_loss)

        temperature = self.log_temperature.exp()
        target_entropy = (self.tensor_settings.entropy_per_action * self.action_size).float()
        self.temperature_optimizer.step(temperature * (entropy.detach() - target_entropy))
        figures = torch.stack([critic_loss, actor_loss, mean_q, entropy, temperature])
        self.latest.copy_(figures.detach())

    def critic_loss(self, batch: Batch, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Σᵢ mean (Qᵢ(s, a) − y)², with y = r + γ (min Q̄(s′, a′) − temperature · log π(a′|s′))."""
        with torch.no_grad():
            action, log_prob = squashed_gaussian(self.actor.network(batch.next_observation), noise)
            next_q = torch.minimum(*q_values(self.critic.target, batch.next_observation, action))
            next_value = next_q - self.log_temperature.exp() * log_prob
            y = batch.reward + self.tensor_settings.discount * (1 - batch.terminated) * next_value
        q = q_values(self.critic.network, batch.observation, batch.action)
        return (q - y).square().mean(-1).sum(), q.mean()

    def actor_loss(self, batch: Batch, noise: Tensor) -> tuple[Tensor, Tensor]:
        """mean (temperature · log π(a|s) − min Q(s, a)), with a ~ π(·|s)."""
        action, log_prob = squashed_gaussian(self.actor.network(batch.observation), noise)
        q = torch.minimum(*q_values(self.critic.network, batch.observation, action))
        return (self.log_temperature.detach().exp() * log_prob - q).mean(), -log_prob.mean()

    def draw(self) -> None:
        if not self.buffer:
            raise RuntimeError("store a transition before the first update")
        self.indices.random_(len(self.buffer), generator=self.generator)
        self.noise.normal_(generator=self.generator)

    def build(self, observation_size: int, action_size: int, generator: torch.Generator) -> None:
        s, device = self.settings, self.device
        # The actor's output layer holds two heads: the mean, and the log of the deviation.
        actor = self.network(observation_size, 2 * action_size, generator, gains=(math.sqrt(2), 1))
        critics = self.network(observation_size + action_size, 1, generator, stack=(2,))
        self.actor = Part("actor", actor, Adam(actor.named_parameters(), s))
        self.critic = Part("critic", critics, Adam(critics.named_parameters(), s), target=True)
        start = math.log(s.initial_temperature)
        self.log_temperature = torch.tensor(start, device=device, requires_grad=True)
        self.temperature_optimizer = Adam(
            [("log_temperature", self.log_temperature)], dataclasses.replace(s, weight_decay=0.0)
        )
        self.action_size = action_size
        self.buffer = ReplayBuffer(s.buffer_size, observation_size, action_size, device)
        self.indices = torch.zeros(s.batch_size, dtype=torch.long, device=device)
        self.noise = torch.zeros(2, s.batch_size, action_size, device=device)
        self.latest = torch.zeros(5, device=device)  # read by `metrics`

    # Acting

    def random_action(self) -> NDArray[np.float32]:
        """A uniform action, for the warm-up."""
        uniform = torch.rand(self.action_size, generator=self.generator, device=self.device)
        return (2 * uniform - 1).cpu().numpy()

    def act(self, observation: ArrayLike, deterministic: bool = False) -> NDArray[np.float32]:
        with torch.inference_mode():
            x = torch.from_numpy(np.array(observation, np.float32)).to(self.device)
            head: Tensor = self.actor.network(x)
            u = head[..., : self.action_size]
            if not deterministic:
                u, _ = gaussian(head, torch.empty_like(u).normal_(generator=self.generator))
            return u.tanh().cpu().numpy()

    def store(
        self,
        observation: ArrayLike,
        action: ArrayLike,
        reward: float,
        next_observation: ArrayLike,
        terminated: bool,
    ) -> None:
        """Remember a transition. `terminated` is false when a time limit ended the episode."""
        self.buffer.add(observation, action, reward, next_observation, terminated)

    def reserve(self, transitions: int) -> None:
        """Take memory for only so many, for as long as no more are stored."""
        self.buffer.reserve(transitions)

    # For the logs and the methods

    def metrics(self) -> Report:
        """Figures of the latest update."""
        names = "critic_loss", "actor_loss", "mean_q", "entropy", "temperature"
        return dict(zip(names, self.latest.tolist(), strict=True))

    @property
    def stored(self) -> int:
        return len(self.buffer)

    def probe(self, part: Part, size: int, generator: torch.Generator | None = None) -> Probe:
        generator = generator or self.reset_generator
        rows = torch.randint(self.stored, (size,), generator=generator)
        return self.probe_rows(part, rows, generator)

    def probe_rows(self, part: Part, rows: Tensor, generator: torch.Generator) -> Probe:
        noise = torch.randn(len(rows), self.action_size, generator=generator).to(self.device)
        batch = self.buffer[rows.to(self.device)]
        if part is self.actor:
            return Probe(batch.observation, lambda: self.actor_loss(batch, noise)[0])
        inputs = torch.cat([batch.observation, batch.action], -1)
        return Probe(inputs, lambda: self.critic_loss(batch, noise)[0])

    def restarted(self, part: Part) -> None:
        if part is self.actor:  # The temperature belongs to the policy.
            self.log_temperature.fill_(math.log(self.settings.initial_temperature))
            self.temperature_optimizer.forget([self.log_temperature])

    def td_errors(self, size: int, generator: torch.Generator) -> Callable[[], Tensor]:
        """The values of next states stay those of today's critics, but follow the actor."""
        rows = torch.randint(self.stored, (size,), generator=generator)
        batch = self.buffer[rows.to(self.device)]
        noise = torch.randn(batch.action.shape, generator=generator).to(self.device)
        frozen, discount = self.critic.network.frozen_copy(), self.settings.discount

        def errors() -> Tensor:
            action, log_prob = squashed_gaussian(self.actor.network(batch.next_observation), noise)
            following = self.expected_q(frozen(batch.next_observation, action)).amin(0)
            following -= self.log_temperature.exp() * log_prob
            y = batch.reward + discount * (1 - batch.terminated) * following
            return y - self.expected_q(self.critic.network(batch.observation, batch.action))

        return errors

    def expected_q(self, outputs: Tensor) -> Tensor:
        """What the critics' outputs stand for, (critics, batch)."""
        return outputs.squeeze(-1)
