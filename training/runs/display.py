"""A progress bar on a terminal, and plain lines anywhere else, the console's log included."""

import sys
import time

from tqdm import tqdm

from rnd.util.console import is_quiet, log, say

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
        if (now := time.monotonic()) >= self._next_line or (steps and self._done >= self._total):
            self._next_line = now + _LINE_SECONDS
            parts = [f"{self._done:,}/{self._total:,} steps"]
            if (rate := (self._done - self._first) / max(now - self._began, 1e-9)) > 0:
                left = tqdm.format_interval(max(0, self._total - self._done) / rate)
                parts += [f"{rate:,.0f} steps/s", f"{left} left"]
            line = f"{self._title}: {', '.join(filter(None, [*parts, status]))}"
            say(line) if self._bar is None else log(f"{line}\n".encode(), 2)

    def __enter__(self) -> "Display":
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
