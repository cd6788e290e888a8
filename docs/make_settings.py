"""Write the tables of docs/settings.md from the schema and the presets: `python -m docs.make_settings`."""

from pathlib import Path

from rnd.training.algorithms.table import ALGORITHMS
from rnd.training.commands.flags import shown_default
from rnd.training.settings import PRESETS, Request
from rnd.util.config.files import read_file
from rnd.util.config.layers import combine, read_layer
from rnd.util.config.schema import Config, key_of, scope_of

PAGE = Path(__file__).with_name("settings.md")
MARK = "<!-- Below this line, `python -m docs.make_settings` writes the page. -->\n"
_BOUNDS = {"ge": "from", "gt": "above", "le": "to", "lt": "below"}


def _range(name: str) -> str:
    limits = Config.model_fields[name].metadata
    words = (
        f"{word} {getattr(limit, kind):,}"
        for limit in limits
        for kind, word in _BOUNDS.items()
        if hasattr(limit, kind)
    )
    return " ".join(words)


def tables() -> str:
    lines, group = [], None
    for name, field in Config.model_fields.items():
        if field.title != group:
            group = field.title
            lines += [
                "",
                f"## {str(group).capitalize()}",
                "",
                "| Key | Default | Range | Meaning |",
                "|---|---|---|---|",
            ]
        only = f" *{scope_of(name).capitalize()}.*" if scope_of(name) else ""
        lines.append(
            f"| `{key_of(name)}` | {shown_default(name)} | {_range(name)} | {field.description}{only} |"
        )

    presets = {name: Request.read(name).on_preset() for name in PRESETS}
    lines += [
        "",
        "## Where the presets differ from the defaults",
        "",
        *_table(presets, [Config()] * len(presets)),
    ]
    lines += [
        "",
        "## What each algorithm changes",
        "",
        "A blank is PPO's value in that preset. In `montezuma`, it is that of the Default column.",
    ]
    for algorithm in list(ALGORITHMS)[1:]:
        own = {name: Request(name, flags={"algorithm": algorithm}).on_preset() for name in PRESETS}
        bases = [
            combine(read_layer(read_file(path))).replace(algorithm=algorithm) for path in PRESETS.values()
        ]
        lines += ["", f"### {algorithm}", "", *_table(own, bases)]
    return "\n".join(lines) + "\n"


def _table(presets: dict[str, Config], bases: list[Config]) -> list[str]:
    """The values in which each preset differs from its base."""
    lines = [f"| Key | {' | '.join(f'`{name}`' for name in presets)} |", "|---" * (1 + len(presets)) + "|"]
    for name in filter(bases[0].uses, Config.model_fields):
        pairs = [
            (getattr(preset, name), getattr(base, name))
            for preset, base in zip(presets.values(), bases, strict=True)
        ]
        cells = ["" if v == base else v if isinstance(v, str) else str(v).lower() for v, base in pairs]
        if any(cells):
            lines.append(f"| `{key_of(name)}` | {' | '.join(cells)} |")
    return lines


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(MARK)[0] + MARK + tables())
