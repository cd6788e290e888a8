"""The commands of `rnd`, and their arguments."""

import argparse
import os
import textwrap
from collections.abc import Collection
from pathlib import Path
from typing import Any

from rnd.training.commands import flags
from rnd.training.settings import DEFAULT_PRESET, PRESETS, Request
from rnd.util.config.schema import Config
from rnd.version import __version__

_EXAMPLES = {
    "train": """
  rnd train --preset montezuma-restores                  Montezuma's Revenge on a CPU, with a search
  rnd train --preset montezuma-fast                      the same without restores, by a count bonus
  rnd train                                              RND at the paper's size, for a GPU
  rnd train --preset vector --env-name CartPole-v1       any Gymnasium environment
  rnd train --preset continuous --env-name Pendulum-v1   continuous actions
  rnd train --preset vector --bonus my_module:MyBonus    your own intrinsic reward
  rnd train --state-dict runs/my-run                     resume from a checkpoint""",
    "search": """
  rnd search                                             explore Montezuma's pyramid from snapshots
  rnd search --preset vector --env-name MountainCar-v0   any environment that repeats exactly""",
    "sweep": """
  rnd sweep --out runs/car --preset vector --vary Seed=0,1,2 --vary Bonus=rnd,none""",
    "status": """
  rnd status runs/car                                    which runs are alive, and how far they are""",
    "eval": """
  rnd eval runs/my-run --best --episodes 100             score the best checkpoint
  rnd eval runs/my-run --video episode.mp4               record a video""",
    "report": """
  rnd report runs --out report                           learning curves and tables, with intervals
  rnd report runs --out paper --metric is_success --label Bonus=none PPO --size 3.3x2.5""",
    "export": """
  rnd export runs/my-run policy.onnx                     play it without this package""",
    "doctor": """
  rnd doctor runs/my-run                                 what is wrong, and the setting to try""",
}
_USUAL_SETTINGS = (
    *("env_name", "env_kwargs", "bonus", "ext_coeff", "int_coeff", "algorithm", "seed", "init_from"),
    *("num_workers", "recurrent", "learning_rate", "demonstrations", "total_steps"),
    *("optim_device", "use_tpu", "run_dir", "state_dict", "eval_every_steps"),
)


def make_parser(lists_every_setting: bool = False) -> argparse.ArgumentParser:
    as_written = argparse.RawDescriptionHelpFormatter
    summary = f"PPO with Random Network Distillation.\n\nexamples:{''.join(_EXAMPLES.values())}"
    parser = argparse.ArgumentParser(prog="rnd", description=summary, formatter_class=as_written)
    parser.add_argument("--version", action="version", version=f"rnd-ppo {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str, more: str, **options: Any) -> argparse.ArgumentParser:
        description = textwrap.fill(f"{summary[0].upper()}{summary[1:]}. {more}", 100)
        description = f"examples:{_EXAMPLES[name]}\n\n{description}" if name in _EXAMPLES else description
        return commands.add_parser(
            name,
            help=summary,
            description=description,
            formatter_class=as_written,
            allow_abbrev=False,
            **options,
        )

    train = add(
        "train",
        "train, or resume when the run folder holds this run",
        "Later layers of settings win: defaults, preset, file, flags. The defaults below are those of PPO "
        "in the default preset.",
        usage="%(prog)s [--preset NAME] [--config FILE] [--some-key VALUE]...",
    )
    train.add_argument("--help-all", action="help", help="list every setting, not only the usual ones")
    _add_settings(
        train, Config.model_fields if lists_every_setting else _USUAL_SETTINGS, Request().on_preset()
    )

    search = add(
        "search",
        "find routes by restoring states, with no policy",
        "Particles play random actions from the most promising states. The same command resumes it. "
        "The best route is RUN/routes/best.json, and `rnd eval RUN --video FILE` shows it.",
        usage="%(prog)s [--preset NAME] [--config FILE] [--some-key VALUE]...",
    )
    own = Request(flags={"algorithm": "search"}).on_preset()
    _add_settings(
        search, [name for name in Config.model_fields if own.uses(name) and name != "algorithm"], own
    )

    sweep = add(
        "sweep",
        "train every combination of some settings, and write the report",
        "It checks all before it starts one, and goes on past a run that fails. The same command resumes it. "
        "It also takes every flag of `rnd train`, but for --run-dir.",
        usage="%(prog)s --out DIR --vary KEY=A,B,... [--vary ...] [--jobs N] [the flags of rnd train]",
    )
    _add_sweep(sweep)
    _add_settings(sweep, (), Config())

    status = add("status", "show whether runs are running, stopped, failed or finished", "It only reads.")
    _add_runs(status)
    status.add_argument("--json", action="store_true", help="print a list, with an object for each run")

    _add_evaluation(
        add(
            "eval",
            "score a checkpoint, and record a video",
            "Of a search, it replays the best route. The run may still be going.",
        )
    )
    _add_report(add("report", "draw runs on one page", "Runs that differ only in their seed form a group."))
    export = add("export", "write a policy as ONNX or for torch.export", "It gives the greedy actions.")
    _add_checkpoint(export)
    export.add_argument("file", metavar="FILE", type=_path, help="ending in .onnx or .pt2")
    doctor = add(
        "doctor",
        "say why a run does not learn, or check this installation",
        "Without RUN it checks the machine, and exits with 0 when training can run.",
    )
    _add_runs(doctor, "*")
    return parser


def _add_settings(parser: argparse.ArgumentParser, listed: Collection[str], defaults: Config) -> None:
    parser.add_argument("--preset", metavar="NAME", help=f"{', '.join(PRESETS)} (default: {DEFAULT_PRESET})")
    parser.add_argument("--config", metavar="FILE", type=_path, help="a YAML file with a `Key: value` a line")
    flags.add_setting_flags(parser, listed, defaults)


def _add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN_OR_CHECKPOINT", type=_path, help="a run folder means its newest")
    parser.add_argument("--best", action="store_true", help="the run's best checkpoint instead")


def _add_runs(parser: argparse.ArgumentParser, count: str = "+") -> None:
    parser.add_argument(
        "runs", metavar="RUN", type=_path, nargs=count, help="a run folder, or a folder of them"
    )


def _add_sweep(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", metavar="DIR", type=_path, required=True, help="for the run folders, and report/")
    add("--vary", metavar="KEY=A,B,...", action="append", required=True, help="a setting and its values")
    add("--jobs", metavar="N", type=int, help="runs at a time (default: one for each GPU, or else each core)")
    add("--index", metavar="I", type=int, help="train only combination I, from 0, and write no report")
    add("--dry-run", action="store_true", help="check and list the combinations, and train none")


def _add_report(parser: argparse.ArgumentParser) -> None:
    _add_runs(parser)
    parser.add_argument(
        "--out", metavar="DIR", type=_path, required=True, help="for index.html, the figures and the tables"
    )
    add = parser.add_argument_group("statistics").add_argument
    add("--metric", metavar="NAME", help="any logged one, such as is_success (default: episode/score)")
    add("--target", metavar="VALUE", help="also give the steps until the metric is first at or above this")
    add("--baseline", metavar="GROUP", help="compare each group with this one (default: every pair)")
    add(
        "--normalize",
        metavar=("ENV", "LOW", "HIGH"),
        nargs=3,
        action="append",
        default=[],
        help="the values that count as 0 and 1 where environments are pooled; once for each",
    )
    add = parser.add_argument_group("for a paper").add_argument
    add(
        "--label",
        dest="labels",
        metavar=("OLD", "NEW"),
        nargs=2,
        action="append",
        default=[],
        help="rename a group or an environment; groups are listed in the order of these flags",
    )
    add("--title", metavar="TEXT", help="of the one-panel figures (default: the environment)")
    add("--xlabel", metavar="TEXT", help="of their horizontal axis")
    add("--ylabel", metavar="TEXT", help="of the metric's axis")
    add("--size", metavar="WxH", help="their width and height in inches (default: 5.5x3.6)")


def _add_evaluation(parser: argparse.ArgumentParser) -> None:
    _add_checkpoint(parser)
    amount = parser.add_mutually_exclusive_group()
    flags.add_flag(
        amount, "--episodes", "eval_episodes", "N", f"how many (default: {Config().eval_episodes})"
    )
    flags.add_flag(amount, "--frames", "eval_frames", "N", "at least this many frames, in whole episodes")
    flags.add_flag(parser, "--seed", "seed", "S", "of the episodes (default: the run's)")
    flags.add_flag(parser, "--env-name", "env_name", "NAME", "another environment, with the run's wrappers")
    flags.add_flag(
        parser, "--env-kwargs", "env_kwargs", "MAPPING", "arguments that add to or replace the run's"
    )
    flags.add_flag(parser, "--greedy", "eval_greedy", None, "take the likeliest action, not a sampled one")
    flags.add_flag(parser, "--device", "run_device", "NAME", "auto, cpu, cuda[:n] or xla (default: auto)")
    parser.add_argument(
        "--video", metavar="FILE", type=_path, help="record the first episode, as .mp4 or .gif"
    )
    parser.add_argument("--fps", metavar="N", type=int, default=20, help="its frames a second (default: 20)")
    parser.add_argument("--json", action="store_true", help="print one object, with `mean` and `scores`")
    parser.set_defaults(settings={})


def _path(text: str) -> Path:
    if not text:
        raise argparse.ArgumentTypeError("it is empty")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for a ~ that names no user)
