"""What all reports share, and the record by which a plugin turns them into text."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from onnxlens.reporting.sections import Section
from onnxlens.support.errors import PluginError, PluginFault, unknown_name
from onnxlens.support.records import Guard, NamedRecord

if TYPE_CHECKING:
    from onnxlens.registry import Registry

SCHEMA_VERSION = 1


class Report(ABC):
    """The frozen result of an analysis. Its strings hold names from the model: formatters escape them."""

    kind: ClassVar[str]

    @property
    @abstractmethod
    def title(self) -> str:
        """One line that says what this is a report of."""

    @abstractmethod
    def sections(self) -> Sequence[Section]:
        """The report for people, in reading order."""

    def quoting_sections(self) -> Sequence[Section]:
        """Those that quote samples. They are for a terminal, and must go into no file."""
        return ()

    @abstractmethod
    def _fields(self) -> dict[str, Any]: ...

    def data(self) -> Any:
        """The report as dicts, lists, strings and numbers."""
        return {"schema": SCHEMA_VERSION, "kind": self.kind, **self._fields()}

    def render(self, format: str = "text", *, registry: Registry | None = None) -> str:
        """The report in a format that some plugin provides."""
        from onnxlens.registry import Registry

        formatters = (registry or Registry()).formatters
        if format not in formatters:
            raise unknown_name("format", format, formatters)
        return rendered(self, formatters[format])

    def _repr_html_(self) -> str:
        """For notebooks. The frame keeps the page's style and script to itself."""
        from html import escape

        frame = 'sandbox="allow-scripts" style="width: 100%; height: 36rem; border: 0; resize: vertical"'
        return f'<iframe {frame} srcdoc="{escape(self.render("html"))}"></iframe>'

    def __str__(self) -> str:
        return self.render()


@dataclass(frozen=True, kw_only=True)
class Formatter(NamedRecord):
    """Turns any report into text."""

    suffix: str
    """The file suffix, with its dot, that picks this format."""
    render: Callable[[Report], str]
    render_terminal: Callable[[Report, int, bool], str] | None = None
    """Used in place of `render` on a terminal, given its width and whether colour is wanted."""


def rendered(report: Report, formatter: Formatter, terminal: tuple[int, bool] | None = None) -> str:
    """The report as text. For a terminal, give its width and whether it wants colour."""
    try:
        with Guard(formatter):
            if terminal and formatter.render_terminal:
                text = formatter.render_terminal(report, *terminal)
            else:
                text = formatter.render(report)
            if not isinstance(text, str):
                raise TypeError(f"it gave {text!r:.40} where text belongs")
    except PluginFault as fault:
        raise PluginError(f"No report was written: {fault}") from fault
    return text
