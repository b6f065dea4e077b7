"""What the results of all studies have in common: they print as tables, and can be saved."""

from __future__ import annotations

import abc
import json
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import RenderableType
from rich.text import Text

from mtc.measure import text
from mtc.measure.files import TEXT_SUFFIXES, check_savable, save_text
from mtc.measure.page import environment
from mtc.measure.tables import Table
from mtc.measure.units import printable
from mtc.model.errors import SiteError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PLOT_SUFFIXES = (".pdf", ".png", ".svg")

_FRAGMENT = """\
{% import "parts.html" as parts %}
<div class="mtc-report" style="max-width:960px">
<style>{% include "report.css" %}</style>
{% for section in sections %}
{% if section is string %}<p><b>{{ section }}</b></p>{% else %}{{ parts.table(section) }}{% endif %}
{% endfor %}
</div>"""


class StudyResult(abc.ABC):
    """A subclass that is a dataclass needs `repr=False`, to keep the table as its repr."""

    @abc.abstractmethod
    def sections(self) -> list[str | Table]:
        """Sentences and tables, in the order in which they are shown."""

    @abc.abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Every figure, as plain values. Times are in seconds, and a missing figure is None."""

    def to_json(self) -> str:
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def to_html(self) -> str:
        head = f'<meta charset="utf-8">\n<title>{type(self).__name__}</title>'
        return f"<!doctype html>\n{head}\n{self._repr_html_()}"

    @classmethod
    def check_path(cls, path: str | os.PathLike[str]) -> Path:
        """Refuse a file that `save` could not write. Call it before a long study starts."""
        suffixes = TEXT_SUFFIXES + (PLOT_SUFFIXES if issubclass(cls, PlottedResult) else ())
        checked = check_savable(path, "the study's results", suffixes)
        if checked.suffix.lower() in PLOT_SUFFIXES:
            _blank_figure()
        return checked

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a `.html`, `.json` or `.txt` file; or a plot, as `.pdf`, `.png` or `.svg`."""
        self._write(self.check_path(path))

    def _write(self, path: Path) -> None:
        save_text(self, path)

    def __rich__(self) -> RenderableType:
        return text.spaced(
            [
                Text(printable(section), "bold")
                if isinstance(section, str)
                else text.table(section)
                for section in self.sections()
            ]
        )

    def __repr__(self) -> str:
        return text.plain(self.__rich__())

    def _repr_html_(self) -> str:
        return environment().from_string(_FRAGMENT).render(sections=self.sections())


class PlottedResult(StudyResult):
    @abc.abstractmethod
    def draw(self, figure: Figure) -> None:
        """Add panels to an empty figure."""

    def plot(self) -> Figure:
        """The results as a Matplotlib figure."""
        figure = _blank_figure()
        self.draw(figure)
        return figure

    def _write(self, path: Path) -> None:
        if path.suffix.lower() in PLOT_SUFFIXES:
            self.plot().savefig(path)
        else:
            super()._write(path)


def _blank_figure() -> Figure:
    try:
        from matplotlib.figure import Figure
    except ImportError as error:
        remedy = "In mtc's folder, run `pip install '.[tables]'`."
        raise SiteError(f"Plots need Matplotlib. {remedy}") from error
    return Figure(dpi=150, layout="constrained")
