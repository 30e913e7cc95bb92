"""Writes a trained policy as an ONNX file, and checks that file against the policy."""

import contextlib
import io
import logging
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..envs.sequences import TaskSpaces, View, seen
from ..errors import ZooError, need
from ..store.folder import replacing
from .policy import Policy, observation_units

TRIALS = 64


class Deployed(nn.Module):
    """From flat observations to the deterministic actions, in the environment's units."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        agent: Any = policy.agent
        self.actor, self.units, self.spaces = (
            agent.actor.network,
            observation_units(agent),
            policy.spaces,
        )
        self.views = views(policy)

    def viewed(self, x: Tensor, side: int) -> Tensor:
        view = self.views[side]
        return x if view is None else x @ torch.tensor(view[0]).T + torch.tensor(view[1])

    def forward(self, observation: Tensor) -> Tensor:
        spaces = self.spaces
        head = self.actor((self.viewed(observation, 0) - self.units[0]) / self.units[1])
        action = self.viewed(head[:, : spaces.action_size].tanh(), 1)
        low, high = torch.tensor(spaces.low), torch.tensor(spaces.high)
        action = ((high + low + action * (high - low)) / 2).clamp(low, high)
        action = action if spaces.action_dtype.startswith("float") else action.round()
        return action.reshape(observation.shape[0], *spaces.action_shape)


def views(policy: Policy) -> tuple[View | None, View | None]:
    spaces = policy.spaces
    if isinstance(spaces, TaskSpaces):
        return spaces.of_observations, spaces.of_actions
    return None, None


def converted(policy: Policy, example: Tensor) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), contextlib.redirect_stdout(io.StringIO()):
        try:
            program = torch.onnx.export(
                Deployed(policy).eval(),
                (example,),
                input_names=["observation"],
                output_names=["action"],
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise ZooError(f"PyTorch cannot turn this actor into ONNX: {cause}") from error
    assert program is not None
    for node in program.model.graph:  # These hold the paths of this machine's source files.
        node.metadata_props.clear()
    return bytes(program.model_proto.SerializeToString())


def write_onnx(policy: Policy, path: Path, force: bool) -> None:
    for module in ("onnxscript", "onnxruntime"):
        need(module, "onnx", "An ONNX file")
    import onnxruntime

    if path.exists() and not force:
        raise ZooError(f"{path} is already there. Choose another name, or add --force.")
    shift, unit = observation_units(policy.agent)
    noise = torch.randn(
        TRIALS, policy.spaces.observation_size, generator=torch.Generator().manual_seed(0)
    )
    trials = shift + unit * noise
    model = converted(policy, trials)
    [found] = onnxruntime.InferenceSession(model).run(None, {"observation": trials.numpy()})
    own = (policy.agent.act(seen(x, views(policy)[0]), True) for x in trials.numpy())
    expected = np.stack([*map(policy.spaces.scale, own)])
    low, high = policy.spaces.limits
    if not (np.abs(found - expected).reshape(TRIALS, -1) <= 1e-3 * (high - low)).all():
        raise ZooError(
            "This agent's `act` does more than its actor's network, so an ONNX file would act "
            "otherwise. Use zoo.load(run).act, or move that code into the network."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        file.write(model)
