"""A progress bar on a terminal, and plain lines anywhere else."""

import sys
import time

from tqdm import tqdm

from util.console import is_quiet, say

_LINE_SECONDS = 15.0
_BAR = "{desc} {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}, {rate_noinv_fmt}, {remaining} left{postfix}"


class Display:
    def __init__(self, title: str, done_steps: int, total_steps: int) -> None:
        self._title, self._first, self._done, self._total = title, done_steps, done_steps, total_steps
        self._began, self._next_line = time.monotonic(), 0.0
        self._bar = None
        if sys.stderr.isatty() and not is_quiet():
            self._bar = tqdm(
                desc=title,
                initial=done_steps,
                total=total_steps,
                unit=" steps",
                unit_scale=True,
                bar_format=_BAR,
                dynamic_ncols=True,
            )

    def advance(self, steps: int, status: str = "") -> None:
        self._done += steps
        if self._bar is not None:
            self._bar.set_postfix_str(status, refresh=False)
            self._bar.update(steps)
        elif (now := time.monotonic()) >= self._next_line or self._done >= self._total:
            self._next_line = now + _LINE_SECONDS
            rate = (self._done - self._first) / max(now - self._began, 1e-9)
            left = tqdm.format_interval(max(0, self._total - self._done) / rate)
            parts = [f"{self._done:,}/{self._total:,} steps", f"{rate:,.0f} steps/s", f"{left} left", status]
            say(f"{self._title}: {', '.join(filter(None, parts))}")

    def __enter__(self) -> "Display":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
