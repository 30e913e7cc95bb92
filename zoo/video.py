"""Films an evaluation."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from .envs import registry
from .envs.environment import Environment
from .envs.opengl import require_opengl
from .errors import ZooError

GIF_RATE = 25  # A GIF counts in hundredths of a second, and viewers slow down very short frames.


def check_video(path: Path, env: str) -> None:
    """Call before the simulator is imported."""
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise ZooError(f"The video {path} must end in .mp4 or .gif.")
    if not path.parent.is_dir():
        raise ZooError(f"There is no folder {path.parent} for the video.")
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # pygame then needs no display.
        os.environ.setdefault(driver, "dummy")
    own = env.startswith("<") or ":" in env
    if not own and (registry.is_gymnasium_mujoco(env) or env not in registry.gymnasium_ids()):
        require_opengl("A video")


@contextlib.contextmanager
def recording(env: Environment, path: Path | None) -> Iterator[Callable[[], None] | None]:
    """Gives a function to call after each step. The video plays at the simulator's speed."""
    if path is None:
        yield None
        return
    import imageio_ffmpeg

    def picture() -> np.ndarray:
        try:
            frame = np.asarray(env.env.render())
        except Exception as error:
            raise ZooError(f"The environment cannot draw itself: {error}") from error
        if frame.ndim != 3:
            raise ZooError("The environment gives no picture. It needs render_mode='rgb_array'.")
        return np.ascontiguousarray(frame[..., :3], np.uint8)

    env.reset(0)
    height, width, _ = picture().shape
    rate, gif = env.frames_per_second, path.suffix.lower() == ".gif"
    stride = math.ceil(rate / GIF_RATE) if gif else 1
    partial = path.with_name(f".partial-{path.name}")
    # A palette for each frame keeps the memory flat, however long the video is.
    palette = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
    options = {"codec": "gif", "pix_fmt_out": "pal8", "output_params": ["-vf", palette]}
    writer = imageio_ffmpeg.write_frames(
        str(partial.absolute()),
        (width, height),
        fps=rate / stride,
        macro_block_size=1 if gif else 2,
        ffmpeg_log_level="error",
        **(options if gif else {}),
    )
    steps = 0

    def film() -> None:
        nonlocal steps
        if steps % stride == 0:
            writer.send(picture())
        steps += 1

    try:
        with contextlib.closing(writer):
            writer.send(None)
            yield film
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
