"""Frames to an MP4 or a GIF, through ffmpeg. Memory does not grow with the video's length."""

import shutil
import subprocess
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import imageio_ffmpeg
import numpy as np

from rnd.util.errors import BadInput, RunFailed
from rnd.util.signals import unwinding_on_signals

_MAX_FPS = 50  # a GIF counts hundredths of a second, and viewers slow down at one
# The frames first go into a lossless file. These passes make each format of it, with no name of the user's.
_PASSES = {
    ".mp4": ["-c:v libx264 -crf 17 -preset fast -pix_fmt yuv420p -movflags +faststart video.mp4"],
    ".gif": ["-vf palettegen palette.png", "-i palette.png -lavfi paletteuse=dither=none video.gif"],
}


class Video(NamedTuple):
    path: Path
    fps: int


def find_ffmpeg() -> str:
    with suppress(RuntimeError):
        if path := shutil.which(imageio_ffmpeg.get_ffmpeg_exe()):
            return path
    raise BadInput(
        "a video needs ffmpeg, which is missing. Run `pip install --force-reinstall imageio-ffmpeg`, "
        "or set IMAGEIO_FFMPEG_EXE to an ffmpeg of your own"
    )


@contextmanager
def encoding(video: Video) -> Iterator[Callable[[np.ndarray], None]]:
    """Yield a function that adds a frame, [H, W, 3] uint8. The file appears if the block ends well."""
    path = video.path
    if not 1 <= video.fps <= _MAX_FPS:
        raise BadInput(f"--fps must be from 1 to {_MAX_FPS}, not {video.fps}")
    if (suffix := path.suffix.lower()) not in _PASSES or path.is_dir():
        raise BadInput(f"the video {path} must be a file that ends in {' or '.join(_PASSES)}")
    ffmpeg = [find_ffmpeg(), "-nostdin", "-loglevel", "error", "-i", "lossless.mkv"]
    with unwinding_on_signals(), ExitStack() as stack:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix=".video-", dir=path.parent)))
        except OSError as error:
            raise BadInput(f"the video {path} cannot be written: {error.strerror}") from None
        writers: list[Generator[None, Any, None]] = []

        def add_frame(frame: np.ndarray) -> None:
            if not writers:
                writers.append(stack.enter_context(closing(_lossless_writer(folder, frame, video.fps))))
            writers[0].send(frame)

        yield add_frame
        writers[0].close()
        for arguments in _PASSES[suffix]:
            result = subprocess.run(
                [*ffmpeg, *arguments.split()], cwd=folder, capture_output=True, errors="replace"
            )
            if result.returncode:
                raise RunFailed(f"ffmpeg failed: {result.stderr.strip()[-500:]}")
        (folder / f"video{suffix}").replace(path)


def _lossless_writer(folder: Path, frame: np.ndarray, fps: int) -> Generator[None, Any, None]:
    writer = imageio_ffmpeg.write_frames(
        str(folder.absolute() / "lossless.mkv"),
        size=frame.shape[1::-1],
        fps=fps,
        codec="libx264rgb",
        pix_fmt_out="rgb24",
        quality=None,
        macro_block_size=1,
        ffmpeg_log_level="error",
        output_params=["-qp", "0", "-preset", "ultrafast"],
    )
    writer.send(None)
    return writer
