"""A report is sections of paragraphs, tables and plots: one HTML page, with each table as CSV beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from preceptor.core.outputs import staged_folder
from preceptor.core.tables.writing import write_csv
from preceptor_training.reports.plots import Plot

PAGE_FILE = "report.html"
# The prefix tells a report's tables from a user's own files, which `--out` must never replace.
REPORT_FILES = (PAGE_FILE, "table-*.csv")
SHOWN_ROWS = 200

_TEMPLATES = Environment(
    loader=PackageLoader(__package__, ""), autoescape=True, undefined=StrictUndefined, trim_blocks=True
)
_TEMPLATES.globals["shown_rows"] = SHOWN_ROWS
_TEMPLATES.tests |= {"table": lambda part: isinstance(part, Table), "numeric": pd.api.types.is_numeric_dtype}


@dataclass(frozen=True)
class Table:
    """A table, whose first rows the page shows rounded. Its CSV file has every row in full, but no index."""

    name: str  # for the file: the program's own word, never a user's
    frame: pd.DataFrame
    caption: str = ""
    listed: bool = True  # otherwise the page only links to the file

    @property
    def file(self) -> str:
        return f"table-{self.name}.csv"

    def shown(self) -> pd.DataFrame:
        head = self.frame.head(SHOWN_ROWS).astype(object)
        return head.apply(lambda column: column.map(p_value if _is_p(column.name) else cell))


@dataclass(frozen=True)
class Section:
    title: str
    parts: Sequence[str | Table | Plot]  # a string is a paragraph of plain text


@dataclass(frozen=True)
class Report:
    title: str
    lead: str  # the finding, in a sentence or two
    sections: Sequence[Section]

    def html(self) -> str:
        """Return the whole page."""
        return _TEMPLATES.get_template("page.html").render(report=self, saved=True)

    def _repr_html_(self) -> str:
        """Return a fragment for a notebook, with scoped styles and no links to the CSV files."""
        return _TEMPLATES.get_template("body.html").render(report=self, saved=False)

    def text(self) -> str:
        """Return the report as plain text for a terminal, without the plots."""
        blocks = [self.lead]
        for section in self.sections:
            if parts := list(filter(None, map(_plain, section.parts))):
                blocks += [f"{section.title}\n{'-' * len(section.title)}", *parts]
        return "\n\n".join(blocks)

    def write(self, folder: str | Path) -> Path:
        """Write the page and its tables, and return the page's path.

        An earlier report in `folder` is replaced. A folder that holds other files is refused.
        """
        folder = Path(folder)
        with staged_folder(folder, REPORT_FILES) as staging:
            (staging / PAGE_FILE).write_text(self.html(), encoding="utf-8")
            for section in self.sections:
                for part in section.parts:
                    if isinstance(part, Table):
                        write_csv(part.frame, staging / part.file)
        return folder / PAGE_FILE


def cell(value: object) -> str:
    """Format a value with three significant digits, or more to keep a number's whole part."""
    if pd.isna(value):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        whole = abs(value) >= 99.95 or value.is_integer()
        return f"{value + 0:,.0f}" if whole and abs(value) < 1e15 else f"{value:#.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def p_value(value: float) -> str:
    return "-" if pd.isna(value) else "< 0.001" if value < 0.001 else f"{value:.3f}"


def _is_p(column: object) -> bool:
    return column == "p" or str(column).startswith(("p (", "p_holm"))


def _plain(part: str | Table | Plot) -> str:
    if isinstance(part, str):
        return part
    if isinstance(part, Plot) or not part.listed:
        return ""
    return "\n".join(filter(None, [part.caption, part.shown().to_string(index=False)]))
