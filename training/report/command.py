"""`rnd report`. It only reads the runs, so they may still be training."""

import base64
import io
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import jinja2
import matplotlib

import rnd
from training.report import results
from training.report.curves import Drawing, draw_curves
from training.report.groups import Group, group_runs
from training.report.pyramid import draw_maps
from training.report.records import passed_over, read_runs
from training.runs.identity import short_name
from util.console import warn
from util.errors import BadInput
from util.files import write_atomically

_MARK = '<meta name="generator" content="rnd-ppo'
_DPI = 200
_STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "pdf.fonttype": 42,  # TrueType, as publishers ask
}


def write_report(paths: Sequence[Path], out: Path) -> Path:
    """Returns the page."""
    runs, page = read_runs(paths), out / "index.html"
    environments, omissions = group_runs(runs), list(passed_over(paths, runs))
    _claim(out, page)
    sections, seen = [], Counter[str]()
    for env_name, groups in environments.items():
        stem = short_name(env_name)
        seen[stem.lower()] += 1
        prefix = stem if seen[stem.lower()] == 1 else f"{stem}.{seen[stem.lower()]}"
        sections.append(_section(env_name, groups, out, prefix))
    for caveat in (*omissions, *(caveat for section in sections for caveat in section["caveats"])):
        warn(caveat)
    rows = [row for section in sections for _, group_rows in section["groups"] for row in group_rows]
    write_atomically(out / "results.csv", results.as_csv(rows))
    _write_page(page, sections, omissions)
    return page


def _claim(out: Path, page: Path) -> None:
    """An earlier report is replaced, and nothing else."""
    earlier = page.read_text("utf-8", "replace") if page.is_file() else ""
    if _MARK not in earlier:
        for path in filter(Path.exists, (page, out / "results.csv")):
            raise BadInput(
                f"{path} is not of an earlier report, and would be overwritten. Choose another --out"
            )
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"--out {out} cannot be made a folder: {error.strerror}") from None
    _write_page(page, [], [])  # marks the folder, in case this report is cut short
    for link in re.findall(r'href="([^"]+\.(?:pdf|png))"', earlier):
        (out / Path(unquote(link)).name).unlink(missing_ok=True)


def _section(env_name: str, groups: list[Group], out: Path, prefix: str) -> dict[str, Any]:
    caveats = [caveat for group in groups for caveat in group.caveats()]
    steps = [group.agent_steps for group in groups if group.compared]
    if steps and min(steps) < 0.95 * max(steps):  # budgets are rounded up to whole updates
        caveats.append(
            f"the groups of {env_name} stand at different steps, from {min(steps):,} to {max(steps):,}"
        )
    maps = (draw_maps(group, f"-{number}") for number, group in enumerate(groups, start=1))
    with matplotlib.rc_context(matplotlib.rcParamsDefault | _STYLE):
        figures = [
            _save(figure, out, prefix) for figure in itertools.chain(draw_curves(env_name, groups), *maps)
        ]
    tables = [(group, [results.run_row(env_name, group, run) for run in group.runs]) for group in groups]
    return {"env_name": env_name, "groups": tables, "figures": figures, "caveats": caveats}


def _save(drawing: Drawing, out: Path, prefix: str) -> dict[str, Any]:
    name, contents = f"{prefix}-{drawing.name}", {}
    for kind in ("png", "pdf"):
        drawing.figure.savefig(buffer := io.BytesIO(), format=kind, dpi=_DPI, bbox_inches="tight")
        contents[kind] = buffer.getvalue()
        write_atomically(out / f"{name}.{kind}", contents[kind])
    png, width = base64.b64encode(contents["png"]).decode(), round(100 * drawing.figure.get_figwidth())
    return {"name": name, "caption": drawing.caption, "png": png, "width": width}


def _write_page(page: Path, sections: list[dict[str, Any]], omissions: list[str]) -> None:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters |= {"number": results.number, "group_row": results.group_row}
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    text = template.render(sections=sections, omissions=omissions, version=rnd.__version__)
    write_atomically(page, text.encode("utf-8", "backslashreplace"))
