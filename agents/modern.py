"""SAC with the choices in which newer agents differ from it. At their defaults it is sac.py."""

import contextlib
import dataclasses
from dataclasses import dataclass
from typing import Annotated, Any, Literal, cast

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from .core.buffer import Batch
from .core.experience import Experience, Moments
from .core.part import Part
from .core.settings import Count, Decay, Positive, setting
from .core.values import Categorical, Quantiles, Scalar
from .nets.architecture import built
from .nets.dense import GAINS, mlp
from .nets.modes import Dropping, Plan, dropping, mode
from .nets.network import Network
from .sac import SAC, squashed_gaussian


class ModernSAC(SAC):
    @dataclass(frozen=True, kw_only=True)
    class Settings(SAC.Settings):
        n_step: Count = setting(1, "rewards in a target, before the next value", "shape")
        normalize_observations: bool = setting(False, "by their running mean and sd", "shape")
        scale_rewards: bool = setting(False, "by the spread of the discounted return", "shape")
        actor_units: Count | None = setting(None, "the actor's own hidden_units", "shape")
        actor_layers: Count | None = setting(None, "the actor's own hidden_layers", "shape")
        actor_delay: Count = setting(1, "updates of the critics for each one of the actor")
        critics: Count = setting(2, "how many there are", "shape")
        target_critics: Count | None = setting(None, "how many are drawn for a target", "shape")
        target_value: Literal["min", "mean"] = setting("min", "of the critics, in a target")
        actor_value: Literal["min", "mean"] = setting("min", "of the critics, in the actor's loss")
        critic_dropout: Decay = setting(0.0, "the share of units that an update drops", "shape")
        critic_output: Literal["scalar", "categorical", "quantile"] = setting(
            "scalar", "a value, or a distribution of returns", "shape"
        )
        bins: Annotated[int, ">= 2"] = setting(101, "its atoms or quantiles", "shape")
        value_limit: Positive = setting(5.0, "the largest atom, and scaled return", "shape")

        def __post_init__(self) -> None:
            super().__post_init__()
            if (self.target_critics or 0) > self.critics:
                raise ValueError("target_critics is more than critics")

    settings: Settings
    unsaved = ("values", "phase", "plain", "prepares")
    drops = True  # whether its networks can have `critic_dropout`

    def learn(self) -> None:
        with contextlib.ExitStack() as stack:
            for network in self.with_modes():
                stack.enter_context(mode(network, True))
            if self.phase == 0:
                return super().learn()
            loss, mean_q = self.critic_loss(self.buffer[self.indices], self.noise[0])
            self.descend(self.critic, loss)
            self.critic.average_target(self.tensor_settings.target_retention)
            self.latest[0:3:2].copy_(torch.stack([loss, mean_q]).detach())

    def critic_loss(self, batch: Batch, noise: Tensor) -> tuple[Tensor, Tensor]:
        s = self.settings
        if self.plain and s.target_value == "min":
            return super().critic_loss(batch, noise)
        with torch.no_grad():
            action, log_prob = squashed_gaussian(self.actor.network(batch.next_observation), noise)
            discount = self.tensor_settings.discount * (1 - batch.terminated)
            shift = batch.reward - discount * self.log_temperature.exp() * log_prob
        outputs, following = self.critic_outputs(batch, action)
        following = following[self.subset] if s.target_critics else following
        following = self.values.combined(following.detach(), s.target_value)
        losses = self.values.loss(outputs, shift[:, None], discount[:, None], following)
        return losses.mean(-1).sum(), self.values.q(outputs).mean()

    def critic_outputs(self, batch: Batch, next_action: Tensor) -> tuple[Tensor, Tensor]:
        """At (s, a), and at (s′, a′). Each is (critics, batch, `values.size`)."""
        assert self.critic.target is not None
        following = self.critic.target(batch.next_observation, next_action)
        return self.critic.network(batch.observation, batch.action), following

    def actor_loss(self, batch: Batch, noise: Tensor) -> tuple[Tensor, Tensor]:
        if self.plain and self.settings.actor_value == "min":
            return super().actor_loss(batch, noise)
        action, log_prob = squashed_gaussian(self.actor.network(batch.observation), noise)
        each = self.values.q(self.critic.network(batch.observation, action))
        q = each.amin(0) if self.settings.actor_value == "min" else each.mean(0)
        return (self.log_temperature.detach().exp() * log_prob - q).mean(), -log_prob.mean()

    def update(self) -> None:
        if (phase := int((self.updates + 1) % self.settings.actor_delay > 0)) != self.phase:
            self.phase = phase
            self.prepare()
        super().update()

    def draw(self) -> None:
        super().draw()
        s, generator = self.settings, self.generator
        if s.target_critics:
            order = torch.rand(s.critics, generator=generator, device=self.device).argsort()
            self.subset.copy_(order[: s.target_critics])
        for network in self.with_modes() if s.critic_dropout else ():
            shape = s.hidden_layers, s.critics, s.hidden_units + s.batch_size
            noise = torch.rand(shape, generator=generator, device=self.device)
            for layer in network.layers:  # An injection's three heads must drop the same units.
                if isinstance(layer, Dropping):
                    layer.noise.copy_(noise[layer.depth])

    def delay(self, part: Part) -> int:
        return self.settings.actor_delay if part is self.actor else 1

    def with_modes(self) -> list[Network]:
        """The networks that compute otherwise during an update."""
        both = self.critic.network, cast(Network, self.critic.target)
        return list(both) if self.settings.critic_dropout else []

    def expected_q(self, outputs: Tensor) -> Tensor:
        return self.values.q(outputs)

    # Networks

    def build(self, observation_size: int, action_size: int, generator: torch.Generator) -> None:
        s, device = self.settings, self.device
        if s.critic_dropout and (self.architecture or not self.drops):
            raise ValueError("critic_dropout needs SAC's own networks")
        self.values, self.phase = Scalar(), 0
        if s.critic_output == "categorical":
            self.values = Categorical(s.bins, s.value_limit, device)
        elif s.critic_output == "quantile":
            self.values = Quantiles(s.bins, device)
        self.plain = (s.critics, s.target_critics, self.values.size) == (2, None, 1)
        super().build(observation_size, action_size, generator)
        if s.target_critics:
            self.subset = torch.arange(s.target_critics, device=device)
        self.prepares = s.n_step > 1 or s.normalize_observations or s.scale_rewards
        if self.prepares:
            self.build_experience(observation_size, action_size)

    def network(self, inputs: int, outputs: int, generator: torch.Generator, **how: Any) -> Network:
        s = self.settings
        plan = Plan(inputs, self.values.size, s, (s.critics,), GAINS)
        if "stack" not in how:
            units, layers = s.actor_units or s.hidden_units, s.actor_layers or s.hidden_layers
            s = dataclasses.replace(s, hidden_units=units, hidden_layers=layers)
            plan = Plan(inputs, outputs, s, (), how.get("gains", GAINS))
        if self.architecture:
            network = built(self.architecture, (inputs,), plan.outputs, s, generator, plan.stack)
            return network.to(self.device)
        return self.layout(plan, generator).to(self.device)

    def layout(self, plan: Plan, generator: torch.Generator) -> Network:
        """The actor or, if the plan has a `stack`, the critics."""
        s = self.settings
        if plan.stack and s.critic_dropout:
            return dropping(plan, s.critic_dropout, s.batch_size, generator)
        return mlp(plan.inputs, plan.outputs, plan.s, generator, plan.stack, plan.gains)

    # Experience

    def build_experience(self, observation_size: int, action_size: int) -> None:
        s = self.settings
        self.buffer = buffer = Experience(s.buffer_size, observation_size, action_size, self.device)
        buffer.steps, buffer.discount = s.n_step, self.tensor_settings.discount
        buffer.units = torch.arange(2.0, device=self.device)[:, None].repeat(1, observation_size)
        self.actor.network.register_buffer("observation_units", buffer.units)  # part of the policy
        self.reward_unit = buffer.reward_unit = torch.ones((), device=self.device)
        self.observations, self.returns = Moments(observation_size), Moments(1)
        self.latest_return = self.largest_return = 0.0
        self.expected: list[float] | None = None  # the observation that continues the episode

    def act(self, observation: ArrayLike, deterministic: bool = False) -> NDArray[np.float32]:
        if self.settings.normalize_observations:
            mean, deviation = cast(Experience, self.buffer).units.cpu().numpy()
            observation = (np.asarray(observation, np.float32) - mean) / deviation
        return self.policy(observation, deterministic)

    def policy(self, observation: ArrayLike, deterministic: bool) -> NDArray[np.float32]:
        """`act`, for an observation that has been normalised."""
        return super().act(observation, deterministic)

    def store(
        self,
        observation: ArrayLike,
        action: ArrayLike,
        reward: float,
        next_observation: ArrayLike,
        terminated: bool,
    ) -> None:
        if self.prepares:
            self.follow(np.asarray(observation, np.float32), float(reward))
            following = np.asarray(next_observation, np.float32).tolist()
            self.expected = None if terminated else following
        super().store(observation, action, reward, next_observation, terminated)

    def follow(self, observation: NDArray[np.float32], reward: float) -> None:
        s, buffer = self.settings, cast(Experience, self.buffer)
        if goes_on := observation.tolist() == self.expected:
            buffer.link()
        if s.normalize_observations:
            (seen := self.observations).add(observation)
            buffer.units.copy_(torch.from_numpy(np.stack([seen.mean, seen.deviation])))
        if s.scale_rewards:
            self.latest_return = goes_on * s.discount * self.latest_return + reward
            self.largest_return = max(self.largest_return, abs(self.latest_return))
            self.returns.add(self.latest_return)
            unit = max(self.returns.deviation.item(), self.largest_return / s.value_limit)
            self.reward_unit.fill_(unit)

    def episode_ended(self) -> None:
        """The next transition starts an episode, even from the last one's next observation."""
        if self.prepares:
            self.expected = None


MODERN_KEYS = [key for key in vars(ModernSAC.Settings()) if not hasattr(SAC.Settings, key)]
