"""An episode as a video: the screen, and under it the score, the room and the bonus as a moving trace."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from environments.recording import Shot
from rnd.bonus import Bonus
from rnd.bonus.intrinsic import score_episode
from training.extensions import blaming
from util.video import Video, encoding

_WIDTHS = (320, 640)  # a smaller screen is enlarged by a whole factor, and a larger one is shrunk
_TRACE_STEPS = 150
_MARGIN, _LINE, _TRACE_HEIGHT = 10, 22, 60
_BACKGROUND, _TEXT, _FAINT, _TRACE, _UNDER_TRACE = "#14171c", "#f2f2f2", "#9aa3ad", "#ffc24b", "#4a3d20"


@contextmanager
def recording(video: Video, bonus: Bonus | None) -> Iterator[Callable[[list[Shot]], None]]:
    """Yield a function that adds a frame for each shot. The file appears when the block ends well."""
    painter = _Painter(bonus)
    with encoding(video) as add_frame:

        def record(shots: list[Shot]) -> None:
            for shot in shots:
                add_frame(np.asarray(painter.paint(shot)))

        yield record


class _Painter:
    def __init__(self, bonus: Bonus | None) -> None:
        self._bonus, self._font = bonus, ImageFont.load_default(15)
        self._trace: deque[float] = deque(maxlen=_TRACE_STEPS)
        self._steps, self._score = 0, 0.0
        self._size: tuple[int, int] | None = None

    def paint(self, shot: Shot) -> Image.Image:
        self._steps, self._score = self._steps + 1, self._score + shot["reward"]
        screen = Image.fromarray(shot["screen"])
        width, height = self._size = self._size or _fit(*screen.size)
        panel = 2 * _MARGIN + _LINE + (_LINE + _TRACE_HEIGHT if self._bonus else 0)
        picture = Image.new("RGB", (max(width, _WIDTHS[0]), height + panel), _BACKGROUND)
        resampling = Image.Resampling.NEAREST if width >= screen.width else Image.Resampling.LANCZOS
        picture.paste(screen.resize(self._size, resampling), ((picture.width - width) // 2, 0))

        draw, top, right = ImageDraw.Draw(picture), height + _MARGIN, picture.width - _MARGIN
        draw.text((_MARGIN, top), f"score {round(self._score, 3):,.9g}", _TEXT, self._font)
        if shot["room"] is not None:
            draw.text((picture.width // 2, top), f"room {shot['room']}", _TEXT, self._font, "ma")
        draw.text((right, top), f"step {self._steps:,}", _FAINT, self._font, "ra")
        if self._bonus:
            self._trace.append(self._intrinsic_reward(self._bonus, shot))
            self._draw_trace(draw, top + _LINE, right)
        return picture

    def _intrinsic_reward(self, bonus: Bonus, shot: Shot) -> float:
        frames = {name: np.stack([shot["before"][name], part]) for name, part in shot["frame"].items()}
        with blaming(f"{type(bonus).__name__}, given one step of one environment for the video"):
            parts = {name: torch.from_numpy(pair) for name, pair in frames.items()}
            return score_episode(bonus, parts, torch.tensor([shot["action"]]), self._steps - 1).item()

    def _draw_trace(self, draw: ImageDraw.ImageDraw, top: int, right: int) -> None:
        """From zero to the highest value in view, with the present at the right."""
        floor, peak, bottom = min(0, *self._trace), max(self._trace), top + _LINE + _TRACE_HEIGHT
        draw.text((_MARGIN, top), f"bonus {self._trace[-1]:.3g}", _TRACE, self._font)
        draw.text((right, top), f"peak {peak:.3g}", _FAINT, self._font, "ra")
        pitch = (right - _MARGIN) / (_TRACE_STEPS - 1)
        points = [
            (right - age * pitch, bottom - _TRACE_HEIGHT * (value - floor) / (peak - floor or 1))
            for age, value in enumerate(reversed(self._trace))
        ]
        draw.polygon([(right, bottom), *points, (points[-1][0], bottom)], _UNDER_TRACE)
        draw.line([(_MARGIN, bottom), (right, bottom)], _FAINT)
        draw.line(points, _TRACE, width=2, joint="curve")


def _fit(width: int, height: int) -> tuple[int, int]:
    """Even sides, which H.264 needs."""
    least, most = _WIDTHS
    scale = min(-(-least // width), most / max(width, height))
    return 2 * max(1, round(width * scale / 2)), 2 * max(1, round(height * scale / 2))
