"""What learners and methods have in common."""

import dataclasses
import math
import types
from typing import Any

import torch

from .state import changes, held, replayed, restored, saved_form


def as_tensors(settings: Any, device: torch.device) -> types.SimpleNamespace:
    numbers = {k: v for k, v in vars(settings).items() if isinstance(v, float | int)}
    tensors = {k: torch.tensor(v, dtype=torch.float64, device=device) for k, v in numbers.items()}
    return types.SimpleNamespace(**tensors)


class Stateful:
    """Its attributes go into the checkpoint, but for those that a class names in `unsaved`."""

    unsaved: tuple[str, ...] = ("_settings", "_given", "tensor_settings", "device")

    def configure(self, settings: Any, device: torch.device) -> None:
        self.device, self._settings = device, settings
        self._given = settings
        # A compiled update follows a change of these with no new compilation.
        self.tensor_settings = as_tensors(settings, device)

    @property
    def settings(self) -> Any:
        return self._settings

    @settings.setter
    def settings(self, settings: Any) -> None:
        new = {k: v for k, v in vars(settings).items() if v != getattr(self._settings, k)}
        self._settings = settings
        for key in new.keys() & vars(self.tensor_settings).keys():
            getattr(self.tensor_settings, key).fill_(math.nan if new[key] is None else new[key])
        self.pass_on(new)

    def pass_on(self, changed: dict[str, Any]) -> None:
        """Tell those who keep a copy of these settings."""

    def change_settings(self, **changed: Any) -> None:
        """From the next update on."""
        self.settings = dataclasses.replace(self.settings, **changed)

    def state_dict(self) -> dict[str, Any]:
        state = {key: saved_form(value) for key, value in held(self).items()}
        if changed := changes(self._given, self.settings, vars(self._given).keys() - {"compile"}):
            state["changed settings"] = changed
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state = dict(state)
        self._replay(state.pop("changed settings", {}))
        for key, saved in state.items():  # Attributes that it leaves out stay as they are.
            setattr(self, key, restored(getattr(self, key, None), saved, self.device))

    def _replay(self, changed: dict[str, Any]) -> None:
        then = vars(replayed(self._given, changed))
        kept = {key: value for key, value in then.items() if key != "compile"}
        self.settings = dataclasses.replace(self.settings, **kept)
