"""Training that stops before its budget ends."""

import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import harness


def train_until(folder: Path, settings: harness.Settings, is_done: Callable[[], bool]) -> None:
    """The run may go on for a few more updates, so cut what you read of it."""
    if is_done():
        return
    process = harness.start(folder, settings)
    while process.poll() is None and not is_done():
        time.sleep(2)
    if process.poll() is None:
        process.terminate()
    if process.wait() and not is_done():
        raise RuntimeError(harness.output_path(folder).read_text()[-2000:])
