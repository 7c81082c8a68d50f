"""The client's XML, which is not always XML."""

import contextlib
import math
import re
from collections.abc import Iterable
from xml.etree.ElementTree import Element, ParseError
from xml.sax.saxutils import escape

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring
from fastapi import Response

from kinlore.base.errors import printable

_OPENING, _CLOSING = "\n<stderr_out>\n", "\n</stderr_out>\n"
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_BARE_AMPERSAND = re.compile("&(?!(amp|lt|gt|quot|apos);)")
_MOST_TAGS, _MOST_LOG_CHARACTERS = 100_000, 8000


class Markup(str):
    """Text that is XML already."""


def parse(body: bytes, root: str) -> Element:
    """Raise ValueError unless it is a document with this root.

    An app's log is pasted in as it is, and may even hold the tag that should end it. Then all up
    to the last such tag counts as one log, and the client reports the other tasks again.
    """
    text = _NOT_XML.sub(" ", body.decode(errors="replace").replace("\r\n", "\n")).lstrip()
    if text.count("<") > _MOST_TAGS:
        raise ValueError(f"A request may have {_MOST_TAGS:,} tags.")
    forged = text.count(_OPENING) != text.count(_CLOSING)
    for greedy in (True,) if forged else (False, True):
        with contextlib.suppress(ParseError, DefusedXmlException, ValueError, LookupError):
            document: Element = fromstring(
                _BARE_AMPERSAND.sub("&amp;", _escape_logs(text, greedy)), True
            )
            if document.tag == root:
                return document
    raise ValueError(f"The request is not a {root}.")


def _escape_logs(text: str, greedy: bool) -> str:
    pieces, start = [], 0
    while (opens := text.find(_OPENING, start)) >= 0:
        closes = (text.rindex if greedy else text.index)(_CLOSING, opens + len(_OPENING) - 1)
        log = text[opens + len(_OPENING) : closes][-_MOST_LOG_CHARACTERS:]
        pieces += [text[start:opens], f"\n<stderr_out>{escape(log)}</stderr_out>\n"]
        start = closes + len(_CLOSING) - 1
    return "".join([*pieces, text[start:]])


def text(parent: Element, path: str, most: int = 200) -> str:
    return printable((parent.findtext(path) or "").strip()[:most])


def number(parent: Element, path: str, default: float = 0.0) -> float:
    """Anything that is not a sensible number counts as absent."""
    with contextlib.suppress(ValueError):
        if math.isfinite(value := float(text(parent, path))) and abs(value) < 2**60:
            return value
    return default


def tag(name: str, /, *children: Markup | Iterable[Markup], **fields: object) -> Markup:
    """Each field is an element: True is an empty one, and None or False is none.

    Every element has a line to itself, since parts of the client read line by line.
    """
    lines = [f"<{name}>"]
    for key, value in fields.items():
        if value is True:
            lines.append(f"<{key}/>")
        elif value is not None and value is not False:
            lines.append(f"<{key}>{escape(_NOT_XML.sub(' ', str(value)))}</{key}>")
    for child in children:
        lines += [child] if isinstance(child, Markup) else child
    return Markup("\n".join([*lines, f"</{name}>"]))


def message(words: str, *, notice: bool = False) -> Markup:
    """A notice is for what the volunteer can act on. Other messages reach only the event log."""
    words = printable(words)[:900]
    priority, words = ("notice", as_html(words)) if notice else ("low", words)
    return Markup(f'<message priority="{priority}">{escape(words)}</message>')


def as_html(words: str) -> str:
    """For a field that BOINC Manager or a statistics site shows as HTML."""
    return escape(words)


def respond(document: Markup, status: int = 200) -> Response:
    return Response(document + "\n", status, {"cache-control": "no-store"}, "text/xml")
