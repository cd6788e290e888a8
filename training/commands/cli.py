"""The `rnd` command. Spawned children import this module again, so its top level stays free of torch."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import rnd
from training.commands import flags, launched
from training.commands.arguments import make_parser
from training.settings import Request, read_settings
from util import descendants
from util.config.layers import read_layer
from util.console import delivering, prepare_streams, say
from util.errors import BadInput, RunFailed, Stopped
from util.signals import StopFlag


def main(arguments: Sequence[str] | None = None, default_config: Path | None = None) -> int:
    """Returns the exit status: 0 finished, 1 failure, 2 bad input, 128 + signal when stopped."""
    prepare_streams()
    stop = StopFlag()
    stop.listen()
    # Idle threads of numpy's BLAS, in every process, would only compete with the emulators.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYTHONHASHSEED", "0")  # for the children: an environment may iterate over a set
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments == ["launched"]:  # the other end of rnd.train, which the parser must not offer to users
        call = launched.Call(stop)
        return _status(lambda: call.answer(folder=str(_train(call.request, stop))), stop, call.answer)
    return _status(lambda: _run(arguments, default_config, stop), stop)


def _run(arguments: Sequence[str], default_config: Path | None, stop: StopFlag) -> None:
    parser = make_parser()
    with delivering():  # --help and --version
        options, unknown = parser.parse_known_args(arguments)
    if options.command == "train":
        _train(lambda: _request(options, unknown, default_config), stop)
    elif unknown:
        parser.error(f"rnd {options.command} does not take {unknown[0]}")
    else:
        {"eval": _evaluate, "report": _report, "doctor": _examine}[options.command](options)


def _print_error(error: str) -> None:
    say(f"error: {error}", sys.stderr)


def _status(work: Callable[[], object], stop: StopFlag, complain: Callable[..., None] = _print_error) -> int:
    try:
        work()
    except Stopped:
        return 128 + stop.signal_number
    except (BadInput, RunFailed, OSError) as error:
        complain(error=str(error))
        return 2 if isinstance(error, BadInput) else 1
    return 0


def _request(options: argparse.Namespace, unknown: list[str], default_config: Path | None) -> Request:
    flags.refuse_unknown(unknown)
    path = options.config
    if path is None and default_config is not None and default_config.exists():
        say(f"Reading settings from ./{default_config}")
        path = default_config
    entries = read_settings(path) if path else []
    return Request.read(options.preset, entries, list(options.settings.values()))


def _train(read_request: Callable[[], Request], stop: StopFlag) -> Path:
    try:
        request = read_request()
    except BadInput:
        if "TORCHELASTIC_RUN_ID" in os.environ:  # the other ranks would wait for this one
            from util.ranks import meeting

            with meeting(stop) as ranks, ranks.together():
                raise
        raise
    say(f"rnd-ppo {rnd.__version__}")
    descendants.follow_this_process()
    from training.runs.supervisor import train

    return train(request, stop)


def _evaluate(options: argparse.Namespace) -> None:
    settings = read_layer(options.settings.values())
    descendants.follow_this_process()
    with _output_to_stderr() if options.json else nullcontext():
        from training.evaluation.command import describe, evaluate
        from util.video import Video

        result = evaluate(
            options.run, options.best, options.video and Video(options.video, options.fps), settings
        )
    text = json.dumps(result) if options.json else describe(result)
    if options.video and not options.json:
        text += f"\nVideo:  {options.video}, of the first episode"
    with delivering():
        sys.stdout.write(text + "\n")  # in one piece, for a reader that takes only its first line


def _report(options: argparse.Namespace) -> None:
    from training.report.command import write_report

    say(f"The report is {write_report(options.runs, options.out)}")


def _examine(options: argparse.Namespace) -> None:
    from training.commands.doctor import examine

    with delivering():
        examine()


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """That of the children too, where an environment may print."""
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        sys.stdout.flush()
        os.dup2(original, 1)
        os.close(original)
