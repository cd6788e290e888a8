"""The `rnd` command. Its top level stays free of torch, so that errors and `--help` come quickly."""

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from rnd.training.commands import flags, launched
from rnd.training.commands.arguments import make_parser
from rnd.training.commands.launched import as_path
from rnd.training.report.folder import without_reports
from rnd.training.runs import status
from rnd.training.settings import Request, read_settings
from rnd.training.sweep import grid
from rnd.util import descendants
from rnd.util.config.layers import Entry, read_layer
from rnd.util.console import delivering, prepare_streams, say
from rnd.util.errors import BadInput, RunFailed, Stopped
from rnd.util.jsonl import Line
from rnd.util.run_folder import find_runs
from rnd.util.signals import StopFlag
from rnd.util.standby import standing_by
from rnd.version import __version__

_Layers = tuple[str | None, list[Entry], list[Entry]]  # the preset, the file and the flags


def main(arguments: Sequence[str] | None = None, default_config: Path | None = None) -> int:
    """Returns the exit status: 0 finished, 1 failure, 2 bad input, 128 + signal when stopped."""
    prepare_streams()
    stop = StopFlag()
    stop.listen()
    # Idle threads of numpy's BLAS, in every process, would only compete with the emulators.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("PYTHONHASHSEED", "0")  # for the children: an environment may iterate over a set
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments == ["launched"]:  # the other end of rnd/launcher.py, which the parser must not offer
        call = launched.Call(stop)
        return _status(lambda: call.answer(result=_answer(call, stop)), stop, call.answer)
    return _status(lambda: _run(arguments, default_config, stop), stop)


def _run(arguments: Sequence[str], default_config: Path | None, stop: StopFlag) -> None:
    parser = make_parser(lists_every_setting="--help-all" in arguments)
    with delivering():  # --help and --version
        options, unknown = parser.parse_known_args(arguments)
    if options.command == "train":
        _train(lambda: Request.read(*_layers(options, unknown, default_config)), stop)
    elif options.command == "search":
        if (given := options.settings.get("algorithm")) and given.value.lower() != "search":
            raise BadInput(f"a search has no learner. For {given.place} {given.value:.80}, use `rnd train`")
        options.settings = options.settings | {"algorithm": Entry("algorithm", "search", "rnd search")}
        _train(lambda: Request.read(*_layers(options, unknown)), stop)
    elif options.command == "sweep":
        if unknown and not unknown[0].startswith("-") and not unknown[0].lower().endswith((".yaml", ".yml")):
            raise BadInput(
                f"{unknown[0]:.80} belongs to no flag. Give each setting a --vary of its own, with no space "
                "in its values: --vary Seed=0,1,2 --vary Bonus=rnd,none"
            )
        layers, axes = _layers(options, unknown), [grid.read_axis(text) for text in options.vary]
        runs = grid.combinations(*layers, axes, options.out)
        from rnd.training.sweep.command import sweep

        sweep(runs, options.out, stop, options.jobs, options.index, options.dry_run)
    elif unknown:
        parser.error(f"rnd {options.command} does not take {unknown[0]}")
    else:
        commands = {"status": _show_status, "eval": _show_scores, "report": _show_report}
        (commands | {"export": _export, "doctor": _examine})[options.command](options)


def _answer(call: launched.Call, stop: StopFlag) -> Any:
    """The result of a function in rnd/commands.py."""
    given = call.arguments
    if call.command == "train":
        return _train(lambda: Request.read(*call.layers()), stop, call.send_row)
    if call.command == "sweep":
        runs = grid.combinations(
            *call.layers(), call.entries("vary"), out := as_path(given["out"]).absolute()
        )
        from rnd.training.sweep.command import sweep

        return sweep(runs, out, stop, given["jobs"], given["index"])
    if call.command == "evaluate":
        video = None if given["video"] is None else as_path(given["video"])
        return _evaluate(as_path(given["run"]), given["best"], video, given["fps"], call.entries("overrides"))
    return _report([as_path(run) for run in given["runs"]], as_path(given["out"]), given).absolute()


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


def _layers(options: argparse.Namespace, unknown: list[str], default_config: Path | None = None) -> _Layers:
    flags.refuse_unknown(unknown, ("out", "vary", "jobs", "index", "dry_run") * (options.command == "sweep"))
    path = options.config
    if path is None and default_config is not None and default_config.exists():
        say(f"Reading settings from ./{default_config}")
        path = default_config
    return options.preset, read_settings(path) if path else [], list(options.settings.values())


def _train(
    read_request: Callable[[], Request], stop: StopFlag, on_update: Callable[[Line], object] = lambda _: None
) -> Path:
    try:
        request = read_request()
        config = request.on_preset()
    except BadInput:
        if "TORCHELASTIC_RUN_ID" in os.environ:  # the other ranks would wait for this one
            from rnd.util.ranks import meeting

            with meeting(stop) as ranks, ranks.together():
                raise
        raise
    say(f"rnd-ppo {__version__}")
    descendants.follow_this_process()
    # The lockstep loop has a learner. A checkpoint's settings, which only torch can read, may name another.
    spawns_learner = config.uses("policy_lag") and not (config.in_process or config.state_dict)
    learner = standing_by("learner", "rnd.training.algorithms.table", config.hang_seconds)
    with learner if spawns_learner else nullcontext():
        from rnd.training.supervisor import train

        return train(request, stop, on_update)


def _evaluate(run: Path, best: bool, video: Path | None, fps: int, entries: list[Entry]) -> dict[str, Any]:
    settings = read_layer(entries)
    descendants.follow_this_process()
    from rnd.training.commands.evaluate import evaluate
    from rnd.util.video import Video

    return evaluate(run, best, Video(video, fps) if video else None, settings)


def _report(runs: list[Path], out: Path, choices: dict[str, Any]) -> Path:
    from rnd.training.report.options import ReportOptions

    options = ReportOptions.read(choices)
    from rnd.training.report.command import write_report

    say(f"The report is {write_report(without_reports(runs), out, options)}")
    return out


def _show_status(options: argparse.Namespace) -> None:
    statuses = [status.read_status(folder) for folder in find_runs(without_reports(options.runs))]
    _deliver(json.dumps([run._asdict() for run in statuses]) if options.json else status.describe(statuses))


def _show_scores(options: argparse.Namespace) -> None:
    entries = list(options.settings.values())
    with _output_to_stderr() if options.json else nullcontext():
        result = _evaluate(options.run, options.best, options.video, options.fps, entries)
    from rnd.training.commands.evaluate import describe

    text = json.dumps(result) if options.json else describe(result)
    if options.video and not options.json:
        text += f"\nVideo:  {options.video}, of the {'route' if 'route' in result else 'first episode'}"
    _deliver(text)


def _show_report(options: argparse.Namespace) -> None:
    normalize = {env_name: ends for env_name, *ends in options.normalize}
    _report(
        options.runs, options.out, vars(options) | {"labels": dict(options.labels), "normalize": normalize}
    )


def _deliver(text: str) -> None:
    with delivering():
        sys.stdout.write(text + "\n")  # in one piece, for a reader that takes only its first line


def _examine(options: argparse.Namespace) -> None:
    if options.runs:
        from rnd.training.report.diagnosis import describe_runs

        _deliver(describe_runs(without_reports(options.runs)))
    else:
        from rnd.training.commands.doctor import examine

        with delivering():
            examine()


def _export(options: argparse.Namespace) -> None:
    from rnd.training.commands.export import export

    _deliver(export(options.run, options.best, options.file))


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
