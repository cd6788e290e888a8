"""`rnd report`. It only reads the runs, so they may still be training."""

import base64
import io
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2

from rnd.training.report import folder, results
from rnd.training.report.comparison import Comparison, compare, pool
from rnd.training.report.curves import draw_curves
from rnd.training.report.groups import Group
from rnd.training.report.heat_maps import draw_heat_maps
from rnd.training.report.latex import as_latex
from rnd.training.report.metric import find_metric
from rnd.training.report.names import name_environments
from rnd.training.report.options import ReportOptions
from rnd.training.report.panels import draw_panels
from rnd.training.report.pyramid import draw_maps
from rnd.training.report.records import passed_over, read_runs
from rnd.training.report.style import Drawing, styled
from rnd.training.runs.identity import short_name
from rnd.util.console import format_table, say, warn
from rnd.version import __version__

_DPI = 200


class _Picture(NamedTuple):
    name: str
    caption: str
    width: int  # on the page, in pixels
    contents: dict[str, bytes]  # by format


class _Section(NamedTuple):
    comparison: Comparison
    panels: list[_Picture]
    groups: list[tuple[Group, list[results.Row]]]  # each with a row for each of its runs
    overview: list[_Picture]


def write_report(paths: Sequence[Path], out: Path, options: ReportOptions | None = None) -> Path:
    """Returns the page. Nothing is written until all has been drawn."""
    options, runs = options or ReportOptions(), read_runs(paths)
    environments, metric = name_environments(runs, options), find_metric(options.metric, runs)
    folder.check_out(out)
    comparisons = [compare(environment, metric, options.target) for environment in environments]
    omissions, prefixes = list(passed_over(paths, runs)), Counter[str]()
    with styled():
        sections = [_section(each, _prefix(each, prefixes), options) for each in comparisons]
        if len(environments) > 1:
            pooled = pool(environments, comparisons)
            panels = _pictures(draw_panels(pooled, options), _prefix(pooled, prefixes))
            sections.append(_Section(pooled, panels, [], []))
    files = dict(_tables(sections, options.target))
    for picture in (picture for section in sections for picture in (*section.panels, *section.overview)):
        files |= {f"{picture.name}.{kind}": content for kind, content in picture.contents.items()}
    folder.replace_report(out, _page(sections, omissions, options), files)
    _tell([section.comparison for section in sections], omissions, options.target)
    return out / folder.PAGE


def _prefix(comparison: Comparison, seen: Counter[str]) -> str:
    env_name, _, arguments = comparison.env_name.partition(" ")
    stem = short_name(f"{env_name} {arguments.replace(':', '')}".strip())
    seen[stem.lower()] += 1
    return stem if seen[stem.lower()] == 1 else f"{stem}.{seen[stem.lower()]}"


def _section(comparison: Comparison, prefix: str, options: ReportOptions) -> _Section:
    env_name, groups = comparison.env_name, [sample.group for sample in comparison.samples]
    maps = (
        draw(group, f"-{number}")
        for number, group in enumerate(groups, start=1)
        for draw in (draw_maps, draw_heat_maps)
    )
    tables = [
        (sample.group, [results.run_row(env_name, sample, run) for run in sample.group.runs])
        for sample in comparison.samples
    ]
    overview = _pictures(itertools.chain(draw_curves(env_name, groups), *maps), prefix)
    return _Section(comparison, _pictures(draw_panels(comparison, options), prefix), tables, overview)


def _pictures(drawings: Iterable[Drawing], prefix: str) -> list[_Picture]:
    def encode(drawing: Drawing, kind: str) -> bytes:
        crop = None if drawing.has_exact_size else "tight"
        drawing.figure.savefig(buffer := io.BytesIO(), format=kind, dpi=_DPI, bbox_inches=crop)
        return buffer.getvalue()

    return [
        _Picture(
            f"{prefix}-{drawing.name}",
            drawing.caption,
            round(100 * drawing.figure.get_figwidth()),
            {kind: encode(drawing, kind) for kind in ("png", "pdf")},
        )
        for drawing in drawings
    ]


def _tables(sections: Sequence[_Section], target: float | None) -> Iterator[tuple[str, bytes]]:
    comparisons = [section.comparison for section in sections]
    runs = [row for section in sections for _, rows in section.groups for row in rows]
    summary = [results.summary_row(each, sample, target) for each in comparisons for sample in each.samples]
    curves = [row for each in comparisons for row in results.curve_rows(each)]
    improvements = [row for each in comparisons for row in results.improvement_rows(each)]
    yield folder.RESULTS, results.as_csv(runs)
    yield folder.SUMMARY, results.as_csv(summary)
    yield folder.CURVES, results.as_csv(curves, results.CURVE_COLUMNS)
    yield folder.IMPROVEMENT, results.as_csv(improvements, results.IMPROVEMENT_COLUMNS)
    yield folder.LATEX, as_latex([each for each in comparisons if each.samples], target)


def _page(sections: Sequence[_Section], omissions: Sequence[str], options: ReportOptions) -> bytes:
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    text = template.render(
        sections=sections, omissions=omissions, options=options, results=results, version=__version__
    )
    return text.encode("utf-8", "backslashreplace")


def _tell(comparisons: Sequence[Comparison], omissions: Sequence[str], target: float | None) -> None:
    for comparison in (comparison for comparison in comparisons if comparison.samples):
        table = format_table(results.summary_cells(comparison, target), text_columns=1)
        say(f"\n{comparison.label}: {comparison.measure}\n{table}")
        for group in (sample.group for sample in comparison.samples):
            if group.label != group.name:  # it has only a number
                say(f"{group.label} is {group.name}")
    say("")
    for caveat in (*omissions, *(caveat for comparison in comparisons for caveat in comparison.caveats)):
        warn(caveat)
