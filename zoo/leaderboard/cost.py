"""What a method costs in time. It takes turns with plain SAC, since a machine's speed drifts."""

import contextlib
import itertools
import tempfile
import time
from pathlib import Path

from ..config.assembly import train_config
from ..config.config import TrainConfig
from ..training import launch
from ..training.progress import Progress

TURN = 50  # steps


def relative_time(config: TrainConfig) -> float:
    """Of a sequence's second task, which includes an intervention. The first one compiles."""
    length = config.run.task_steps or 0
    once = {f"{name}.period": 1 for name, kind in config.recipe.methods.items() if kind.once}
    pair = config.changed(once), train_config("sac", config.title)
    seconds = [0.0, 0.0]
    with contextlib.ExitStack() as stack:
        runs = []
        for each in pair:
            out = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            job = stack.enter_context(launch.started(each, out, Progress(quiet=True)))
            runs.append(stack.enter_context(contextlib.closing(job.turns())))
        for step in range(0, 2 * length, TURN):
            for index, run in enumerate(runs):
                start = time.process_time()
                list(itertools.islice(run, TURN))
                seconds[index] += (time.process_time() - start) * (step >= length)
    return seconds[0] / seconds[1]
