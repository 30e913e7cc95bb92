"""What learners and methods have in common."""

import dataclasses
import math
import types
from typing import Any

import torch

from .state import attributes, changes, replayed, restore_attributes


class Stateful:
    """Has settings that may change during a run. Its attributes go into the checkpoint, but for
    those that a class names in `unsaved`."""

    unsaved: tuple[str, ...] = ("_settings", "_given", "tensor_settings", "device")

    def configure(self, settings: Any, device: torch.device) -> None:
        self.device, self._settings = device, settings
        self._given = settings
        # A compiled update follows a change of these with no new compilation.
        self.tensor_settings = types.SimpleNamespace()
        for key, value in vars(settings).items():
            if isinstance(value, float | int):
                tensor = torch.tensor(value, dtype=torch.float64, device=device)
                setattr(self.tensor_settings, key, tensor)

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
        state = attributes(self)
        if changed := changes(self._given, self.settings, vars(self._given).keys() - {"compile"}):
            state["changed settings"] = changed
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take over the given attributes. Those that `state` leaves out stay as they are."""
        state = dict(state)
        then = vars(replayed(self._given, state.pop("changed settings", {})))
        kept = {key: value for key, value in then.items() if key != "compile"}
        self.settings = dataclasses.replace(self.settings, **kept)
        restore_attributes(self, state)
