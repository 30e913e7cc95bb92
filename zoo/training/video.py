"""Films an evaluation."""

import contextlib
import math
import os
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from ..envs import registry
from ..envs.environment import Environment
from ..envs.opengl import require_opengl
from ..errors import Interrupted, ZooError
from ..store import folder
from .signals import Signals, Stop

GIF_RATE = 25  # A GIF counts in hundredths of a second, and viewers slow down very short frames.
# A palette for each frame keeps the memory flat, however long the video is.
PALETTE = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
EVEN_SIDES = "scale=ceil(iw/2)*2:ceil(ih/2)*2"
FORMATS = {
    ".gif": ["-vf", PALETTE, "-pix_fmt", "pal8", "-f", "gif"],
    ".mp4": ["-vf", EVEN_SIDES, "-pix_fmt", "yuv420p", "-crf", "25", "-f", "mp4"],
}


def check_video(path: Path, env: str) -> None:
    """Call before the simulator is imported."""
    if path.suffix.lower() not in FORMATS:
        raise ZooError(f"The video {path} must end in .mp4 or .gif.")
    if not path.parent.is_dir():
        raise ZooError(f"There is no folder {path.parent} for the video.")
    for driver in ("SDL_VIDEODRIVER", "SDL_AUDIODRIVER"):  # pygame then needs no display.
        os.environ.setdefault(driver, "dummy")
    own = env.startswith("<") or ":" in env
    if not own and (registry.is_gymnasium_mujoco(env) or env not in registry.gymnasium_ids()):
        require_opengl("A video")


@contextlib.contextmanager
def encoder(
    path: Path, draft: Path, width: int, height: int, rate: float
) -> Iterator[Callable[[bytes], None]]:
    """Gives a function that adds a frame to `draft`. imageio's writer would do, but it does not
    tell when ffmpeg fails."""
    import imageio_ffmpeg

    frames = ["-f", "rawvideo", "-pix_fmt", "rgb24", "-s", f"{width}x{height}", "-r", str(rate)]
    command = [imageio_ffmpeg.get_ffmpeg_exe(), "-y", "-v", "error", "-xerror", *frames, "-i", "-"]
    command += [*FORMATS[path.suffix.lower()], str(draft)]
    ffmpeg = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE)

    def finish() -> None:
        complaint = ffmpeg.communicate()[1].decode(errors="replace").strip()
        if ffmpeg.returncode or complaint:
            cause = complaint.partition("\n")[0] or f"status {ffmpeg.returncode}"
            raise ZooError(
                f"Cannot write the video {path} (ffmpeg: {cause}). Nothing was replaced. "
                "Check that the disk has room."
            )

    def add(frame: bytes) -> None:
        assert ffmpeg.stdin
        try:
            ffmpeg.stdin.write(frame)
        except OSError:
            finish()
            raise

    try:
        yield add
        finish()
    finally:
        if ffmpeg.returncode is None:
            ffmpeg.kill()
            ffmpeg.communicate()


@contextlib.contextmanager
def recording(env: Environment, path: Path | None) -> Iterator[Callable[[], None] | None]:
    """Gives a function to call after each step. The video plays at the simulator's speed."""
    if path is None:
        yield None
        return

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
    steps, signals = 0, Signals()

    def film() -> None:
        nonlocal steps
        if steps % stride == 0:
            add(picture().tobytes())
        steps += 1

    try:
        with (
            signals.caught(),
            folder.drafted(path) as draft,
            signals.abandonable(),
            encoder(path, draft, width, height, rate / stride) as add,
        ):
            yield film
    except Stop:
        raise Interrupted(f"Stopped. {path} was not written.", signals.received) from None
