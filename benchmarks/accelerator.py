"""On a GPU or a TPU: the speed at the paper's size, the most telling arm first, and then the device tests.

The speeds need only torch and this package's dependencies. The tests are left out where pytest is missing.
"""

import argparse
import importlib.util
import sys
import tempfile
from pathlib import Path

import psutil

from benchmarks import harness, limits
from benchmarks.harness import Settings
from rnd.training.colab import find_hardware
from rnd.util.machine import available_cores

_TEST_SECONDS = 180
_RUN_SECONDS = 60  # for each arm; with the tests, all ends within 8 minutes
_PHASES = ("environments", "inference", "learning", "waiting")
_TEST_PACKAGES = ("pytest", "pytest_timeout", "hypothesis")


def wait_or_kill(process: psutil.Popen, seconds: float) -> int | None:
    """Its exit status, or None after a time-out, which also ends all that it has started."""
    try:
        return process.wait(seconds)
    except psutil.TimeoutExpired:
        return None
    finally:
        harness.kill_family(process)


def _run_tests() -> bool:
    if missing := [name for name in _TEST_PACKAGES if not importlib.util.find_spec(name)]:
        print(f"The device tests are left out, for lack of {', '.join(missing)}: pip install '.[test]'")
        return True
    tests = [sys.executable, "-m", "pytest", "-q", "tests/devices/test_accelerators.py"]
    if (status := wait_or_kill(psutil.Popen(tests, cwd=harness.ROOT), _TEST_SECONDS)) is None:
        print(f"\nThe tests need more than {_TEST_SECONDS} s here. To run them all: {' '.join(tests)}")
    return status == 0


def _measure(name: str, folder: Path, settings: Settings, seconds: float, emulators: float) -> bool:
    status = wait_or_kill(harness.start(folder, settings | {"num_init_steps": 8, "num_epochs": 20}), seconds)
    output, metrics = harness.output_path(folder).read_text(), harness.read(folder)[1:]  # the first compiles
    if status or len(metrics) < 2:
        cause = "failed" if status else "made under three updates; raise --seconds"
        print(f"{name}: {cause}\n{output[-1500:]}", flush=True)
        return False
    rate = harness.steady_rate(metrics)
    split = ", ".join(f"{phase} {harness.phase_seconds(metrics, phase):.2f}" for phase in _PHASES)
    print(next(line for line in output.splitlines() if line.startswith("Devices:")))
    share = f"{rate / emulators:.0%} of the emulators' rate"
    print(f"{name}: {rate:,.0f} steps/s, {share}; s per update: {split}", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=_RUN_SECONDS, help="for each training run")
    parser.add_argument("--no-tests", action="store_true")
    options = parser.parse_args()
    emulators = limits.emulation_rate()
    print(f"emulators alone, on {available_cores()} cores: {emulators:,.0f} steps/s", flush=True)

    use_tpu = find_hardware() == "xla"
    arms: dict[str, Settings] = {
        "lag 0": {},
        "lag 1": {"policy_lag": 1},
        "lag 1, recurrent": {"policy_lag": 1, "recurrent": True},
        "lag 1, bf16, compiled actor": {"policy_lag": 1, "use_bf16": True, "compile_actor": not use_tpu},
    }
    with tempfile.TemporaryDirectory() as work:
        passed = [
            _measure(name, Path(work, str(number)), arm | {"use_tpu": use_tpu}, options.seconds, emulators)
            for number, (name, arm) in enumerate(arms.items())
        ]
    passed.append(options.no_tests or _run_tests())
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
