"""An episode as a video: the screen, and under it the score, the area and the bonus as a moving trace."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from rnd.bonus import Bonus
from rnd.bonus.intrinsic import score_episode
from rnd.environments.recording import Shot
from rnd.training.extensions import as_bad_input
from rnd.util.video import Video, encoding

_WIDTHS = (320, 640)  # a smaller screen is enlarged by a whole factor, and a larger one is shrunk
TRACE_STEPS = 150
MARGIN, LINE, _TRACE_HEIGHT = 10, 22, 60
_BACKGROUND, TEXT, FAINT, TRACE, _UNDER_TRACE = "#14171c", "#f2f2f2", "#9aa3ad", "#ffc24b", "#4a3d20"


@contextmanager
def recording(video: Video, painter: "Painter") -> Iterator[Callable[[list[Shot]], None]]:
    """Yield a function that adds a frame for each shot. The file appears when the block ends well."""
    with encoding(video) as add_frame:

        def record(shots: list[Shot]) -> None:
            for shot in shots:
                add_frame(np.asarray(painter.paint(shot)))

        yield record


class Painter:
    def __init__(self, bonus: Bonus | None) -> None:
        self._bonus, self._font = bonus, ImageFont.load_default(15)
        self._trace: deque[float] = deque(maxlen=TRACE_STEPS)
        self._steps, self._score = 0, 0.0
        self._size: tuple[int, int] | None = None

    def paint(self, shot: Shot) -> Image.Image:
        self._steps, self._score = self._steps + 1, self._score + shot["reward"]
        screen = Image.fromarray(shot["screen"])
        width, height = self._size = self._size or _fit(*screen.size)
        panel = 2 * MARGIN + LINE + self._details_height()
        picture = Image.new("RGB", (max(width, _WIDTHS[0]), height + panel), _BACKGROUND)
        resampling = Image.Resampling.NEAREST if width >= screen.width else Image.Resampling.LANCZOS
        picture.paste(screen.resize(self._size, resampling), ((picture.width - width) // 2, 0))

        draw, top, right = ImageDraw.Draw(picture), height + MARGIN, picture.width - MARGIN
        draw.text((MARGIN, top), f"score {round(self._score, 3):,.9g}", TEXT, self._font)
        draw.text((picture.width // 2, top), shot["area"], TEXT, self._font, "ma")
        draw.text((right, top), f"step {self._steps:,}", FAINT, self._font, "ra")
        self._draw_details(draw, shot, top + LINE, right)
        return picture

    def _details_height(self) -> int:
        return LINE + _TRACE_HEIGHT if self._bonus else 0

    def _draw_details(self, draw: ImageDraw.ImageDraw, shot: Shot, top: int, right: int) -> None:
        if self._bonus:
            self._trace.append(intrinsic_reward(self._bonus, shot, self._steps - 1))
            draw.text((MARGIN, top), f"bonus {self._trace[-1]:.3g}", TRACE, self._font)
            draw.text((right, top), f"peak {max(self._trace):.3g}", FAINT, self._font, "ra")
            draw_trace(draw, self._trace, right, top + LINE + _TRACE_HEIGHT, _TRACE_HEIGHT)


def intrinsic_reward(bonus: Bonus, shot: Shot, age: int) -> float:
    """Of the step from an episode's state number `age`."""
    frames = {name: np.stack([shot["before"][name], part]) for name, part in shot["frame"].items()}
    with as_bad_input(f"{type(bonus).__name__}, given one step of one environment for the video"):
        parts = {name: torch.from_numpy(pair) for name, pair in frames.items()}
        return score_episode(bonus, parts, torch.tensor([shot["action"]]), age).item()


def draw_trace(draw: ImageDraw.ImageDraw, trace: deque[float], right: int, bottom: int, height: int) -> None:
    """From zero to the highest value in view, with the present at the right."""
    floor, peak, pitch = min(0, *trace), max(trace), (right - MARGIN) / (TRACE_STEPS - 1)
    points = [
        (right - age * pitch, bottom - height * (value - floor) / (peak - floor or 1))
        for age, value in enumerate(reversed(trace))
    ]
    draw.polygon([(right, bottom), *points, (points[-1][0], bottom)], _UNDER_TRACE)
    draw.line([(MARGIN, bottom), (right, bottom)], FAINT)
    draw.line(points, TRACE, width=2, joint="curve")


def _fit(width: int, height: int) -> tuple[int, int]:
    """Even sides, which H.264 needs."""
    least, most = _WIDTHS
    scale = min(-(-least // width), most / max(width, height))
    return 2 * max(1, round(width * scale / 2)), 2 * max(1, round(height * scale / 2))
