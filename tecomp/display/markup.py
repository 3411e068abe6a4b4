"""Pieces of HTML that suit any theme: text takes the page's colour, fills are translucent, and accents are mid-tones.

Styles are inline, since notebook viewers strip style sheets or let them leak into other cells.
"""

from __future__ import annotations

import html
import keyword
import re
from collections.abc import Sequence

ACCENT = "#2f86d6"
FILL = "rgba(128,128,128,0.12)"
RULE = "rgba(128,128,128,0.5)"
MONOSPACE = "font-family:ui-monospace,Menlo,Consolas,'DejaVu Sans Mono',monospace"
FAINT = "opacity:0.72"

_STYLES = {
    "comment": f"{FAINT};font-style:italic",
    "string": "color:#c9622b",
    "number": "color:#22935c",
    "keyword": "color:#a560dc;font-weight:600",
    "call": f"color:{ACCENT}",
}
_TOKENS = re.compile(
    rf"""(?P<comment>\#.*)|(?P<string>"[^"\n]*")|(?P<number>\b\d+\.?\d*(?:e[-+]?\d+)?j?)"""
    rf"""|(?P<keyword>\b(?:{"|".join(keyword.kwlist)})\b)|(?P<call>\w+(?=\())|\w+|."""
)
_MOST_LINES = 400  # of code; a notebook keeps every line in its file


def escape(text: str) -> str:
    """Text for HTML and SVG. XML has no way to write a control character."""
    shown = "".join([char if char.isprintable() or char == "\n" else "\ufffd" for char in text])
    return html.escape(shown)


def tag(name: str, content: str, style: str = "") -> str:
    """`content` is markup."""
    return f'<{name} style="{style}">{content}</{name}>' if style else f"<{name}>{content}</{name}>"


def code(text: str) -> str:
    """Jupyter looks for no math inside `code`, so a user's name is safe from it here."""
    return tag("code", escape(text), f"{MONOSPACE};background:none;color:inherit;padding:0;white-space:pre-wrap")


def _block(markup: str, lines: str) -> str:
    style = f"{MONOSPACE};font-size:12px;line-height:1.45;color:inherit;background:{FILL};border-radius:6px"
    return tag("pre", markup, f"{style};padding:8px 12px;margin:4px 0;{lines}")


def listed(lines: Sequence[str]) -> str:
    """Text as a block. A long line wraps with an indent, so that it still reads as one item."""
    items = [tag("span", escape(line), "display:block;padding-left:4ch;text-indent:-4ch") for line in lines]
    return _block("".join(items), "white-space:pre-wrap;word-break:normal;overflow-wrap:anywhere")


def highlighted(source: str) -> str:
    """Python-like text as a block."""

    def token(found: re.Match[str]) -> str:
        return tag("span", escape(found[0]), _STYLES[found.lastgroup]) if found.lastgroup else escape(found[0])

    lines = source.splitlines()
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"# {len(lines) - _MOST_LINES} more lines: print() shows them all"]
    scrolling = f"white-space:pre;overflow-x:auto;scrollbar-width:thin;scrollbar-color:{RULE} transparent"
    return _block(_TOKENS.sub(token, "\n".join(lines)), scrolling)


def grid(rows: Sequence[Sequence[str]]) -> str:
    """Cells of markup in aligned columns. A `table` would take on each front end's stripes and alignment."""
    cells = "".join([tag("div", cell) for row in rows for cell in row])
    columns = f"grid-template-columns:repeat({len(rows[0])},auto)"
    return tag("div", cells, f"display:grid;{columns};justify-content:start;align-items:baseline;gap:2px 20px")


def faint(text: str) -> str:
    return tag("span", escape(text), FAINT)


def section(title: str, content: str) -> str:
    return tag("div", escape(title), "font-weight:600;margin:10px 0 3px") + content


def folded(title: str, content: str) -> str:
    summary = tag("summary", escape(title), "cursor:pointer;display:list-item;font-weight:600")
    return tag("details", summary + content, "margin-top:8px")


def card(*parts: str) -> str:
    frame = f"border:1px solid {RULE};border-radius:8px;padding:10px 14px;box-sizing:border-box"
    return tag("div", "".join(parts), f"{frame};width:fit-content;max-width:100%;font-size:13px;line-height:1.45")
