"""Copies a run's curves to Weights & Biases. Whatever goes wrong there, the run goes on."""

import contextlib
import secrets
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..config.config import Config
from ..envs.environment import global_generators_kept
from ..errors import need
from .folder import write_text

IDENTITY = "wandb-id.txt"  # so that a resumed run goes on with its own curve
SECONDS = 30  # for which the service may hold up a run's start


def check(config: Config) -> None:
    if config.run.wandb:
        need("wandb", "wandb", "The setting wandb")


class Mirror:
    def __init__(self, config: Config, path: Path, say: Callable[[str], None]) -> None:
        self.say, self.x = say, "task" if config.supervised else "step"
        self.run: Any = None
        with self.guarded(), global_generators_kept():
            import wandb

            entity, _, project = str(config.run.wandb).rpartition("/")
            if not (file := path / IDENTITY).exists():
                write_text(file, secrets.token_hex(8))
            self.run = wandb.init(
                entity=entity or None,
                project=project,
                id=file.read_text("utf-8"),
                resume="allow",
                reinit="create_new",
                name=f"{path.parent.name}/{path.name}",
                group=" on ".join([config.agent, config.title])[-128:],
                config=config.flat(),
                dir=path,
                settings=wandb.Settings(
                    init_timeout=SECONDS, login_timeout=SECONDS, console="off", silent=True
                ),
            )
            # The service's own step only rises, and a resume goes back to the checkpoint's.
            self.run.define_metric("*", step_metric=self.x)

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # noqa: BLE001 - nothing of the service may stop training
            self.run = None
            self.say(f"Weights & Biases failed, and gets nothing more of this run: {error}")

    def log(self, step: int, figures: dict[str, float]) -> None:
        if self.run:
            with self.guarded():
                self.run.log({self.x: step, **figures})

    def close(self) -> None:
        if self.run:
            with self.guarded():
                self.run.finish()
