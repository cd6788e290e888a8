"""The report's folder. An earlier report is replaced, and nothing else: its page links to all its files."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from urllib.parse import unquote

from rnd.util.errors import BadInput
from rnd.util.files import require_writable, write_together
from rnd.util.run_folder import METRICS

PAGE = "index.html"
RESULTS, SUMMARY, LATEX, CURVES, IMPROVEMENT = TABLES = (
    "results.csv",
    "summary.csv",
    "summary.tex",
    "curves.csv",
    "improvement.csv",
)
_MARK = '<meta name="generator" content="rnd-ppo'


def check_out(out: Path, names: Iterable[str] = (PAGE, *TABLES)) -> None:
    require_writable(out, "--out")
    ours = _earlier_files(out)
    for path in (out / name for name in names if name not in ours and os.path.lexists(out / name)):
        raise BadInput(f"{path} is not of an earlier report, and would be overwritten. Choose another --out")


def replace_report(out: Path, page: bytes, files: Mapping[str, bytes]) -> None:
    """The page takes its place first, so that it marks its files even if this is cut short."""
    check_out(out, [PAGE, *files])
    out.mkdir(parents=True, exist_ok=True)
    outdated = _earlier_files(out) - {PAGE, *files}
    write_together({out / name: content for name, content in {PAGE: page, **files}.items()})
    for name in outdated:
        (out / name).unlink(missing_ok=True)


def without_reports(paths: Sequence[Path]) -> Sequence[Path]:
    """A pattern such as runs/car/* also takes the report that the sweep left among its runs."""
    kept = [path for path in paths if not _earlier_files(path) or any(path.glob(f"**/{METRICS}"))]
    return kept or paths


def _earlier_files(out: Path) -> set[str]:
    page = (out / PAGE).read_text("utf-8", "replace") if (out / PAGE).is_file() else ""
    links = re.findall(r'href="([^"]+\.(?:pdf|png|csv|tex))"', page)
    return {PAGE, *(Path(unquote(link)).name for link in links)} if _MARK in page else set()
