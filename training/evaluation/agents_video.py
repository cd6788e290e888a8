"""A video of several agents: under the screen and the summed score, each agent's score and bonus."""

import copy
from collections import deque
from typing import Any

from PIL import ImageDraw

from rnd.bonus import Bonus
from rnd.environments.contract import EnvSpec
from rnd.environments.multi_agent.specs import printable
from rnd.environments.recording import Shot
from rnd.training.evaluation.video import (
    FAINT,
    LINE,
    MARGIN,
    TEXT,
    TRACE,
    TRACE_STEPS,
    Painter,
    draw_trace,
    intrinsic_reward,
)

_MOST_AGENTS, _TRACE_HEIGHT, _GAP = 6, 20, 4


class AgentsPainter(Painter):
    """`bonuses` has one for each policy, or is None. An absent agent's row is faint, and its trace at 0."""

    def __init__(self, spec: EnvSpec, bonuses: Any) -> None:
        super().__init__(None)
        numbers = {name: number for number, policy in enumerate(spec.policies) for name in policy.agents}
        shown = list(spec.agents)[:_MOST_AGENTS]
        self._hidden = len(spec.agents) - len(shown)
        self._scores = dict.fromkeys(shown, 0.0)
        self._traces = {name: deque[float](maxlen=TRACE_STEPS) for name in shown}
        self._bonuses: dict[str, Bonus] = {}
        for name in shown if bonuses else ():  # agents that share a bonus must not share an episode's counts
            bonus = bonuses[numbers[name]]
            self._bonuses[name] = bonus if bonus.stateless_rewards else copy.deepcopy(bonus)
        self._row_height = LINE + (_TRACE_HEIGHT + _GAP if bonuses else 0)

    def _details_height(self) -> int:
        return len(self._scores) * self._row_height + LINE * bool(self._hidden)

    def _draw_details(self, draw: ImageDraw.ImageDraw, shot: Shot, top: int, right: int) -> None:
        for name, trace in self._traces.items():
            own = shot["agents"].get(name)
            self._scores[name] += own["reward"] if own else 0
            label = f"{self._fitted(name, 0.4 * right)}: {round(self._scores[name], 3):,.9g}"
            draw.text((MARGIN, top), label, TEXT if own else FAINT, self._font)
            if bonus := self._bonuses.get(name):
                trace.append(intrinsic_reward(bonus, own, own["age"]) if own else 0.0)
                draw_trace(draw, trace, right, top + LINE + _TRACE_HEIGHT, _TRACE_HEIGHT)
            status = f"bonus {trace[-1]:.3g}" if trace else ""
            draw.text((right, top), status if own else "absent", TRACE if own else FAINT, self._font, "ra")
            top += self._row_height
        if self._hidden:
            draw.text((MARGIN, top), f"and {self._hidden} more", FAINT, self._font)

    def _fitted(self, name: str, pixels: float) -> str:
        """A long name keeps its end, where agents are numbered."""
        whole = text = printable(name)
        while self._font.getlength(text) > pixels:
            whole = whole[1:]
            text = f"...{whole}"
        return text
