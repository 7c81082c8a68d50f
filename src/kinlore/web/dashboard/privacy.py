"""What a public page leaves out of any text: addresses, keys and folders."""

import ipaddress
import re
from typing import Any

_NAME = r"""[^\s/\\"'<>|:,()\[\]]"""
_PRIVATE = {
    "[e-mail]": re.compile(r"(?<![\w.+%-])[\w.+%-]++@[\w-]+(?:\.[\w-]+)*"),
    "[key]": re.compile(r"(?<![0-9a-f])[0-9a-f]{32}(?![0-9a-f])"),
    # Also as clouds put an address into a host's name.
    "[address]": re.compile(
        r"(?<![0-9])(?<![0-9]\.)[0-9]{1,3}([.-])[0-9]{1,3}(?:\1[0-9]{1,3}){2}(?![0-9])"
    ),
}
_MAYBE_IPV6 = re.compile(r"(?<![\w:])[0-9a-f]{0,4}(?::[0-9a-f]{0,4}){2,7}(?![\w:])", re.IGNORECASE)
# A folder's name may hold a space where another folder follows it.
_FOLDERS = re.compile(
    rf"(?<![\w>.~/\\])(?:[A-Za-z]:|~|\\)?[/\\]{{1,3}}"
    rf"(?:{_NAME}++(?: {_NAME}++){{0,3}}[/\\]++)+({_NAME}*)"
)
_HOMES = ("home", "users")


def for_anyone(text: str) -> str:
    for mark, pattern in _PRIVATE.items():
        text = pattern.sub(mark, text)
    return _FOLDERS.sub(_last_name, _MAYBE_IPV6.sub(_hide_if_address, text))


def document_for_anyone(document: Any) -> Any:
    if isinstance(document, dict):
        return {for_anyone(key): document_for_anyone(value) for key, value in document.items()}
    if isinstance(document, list | tuple):
        return list(map(document_for_anyone, document))
    return for_anyone(document) if isinstance(document, str) else document


def _last_name(path: re.Match[str]) -> str:
    """A file's own name helps to read a traceback, but a home folder's is a person's."""
    folders = re.split(r"[/\\]+", path[0].lower())
    return "[path]" if folders[-2] in _HOMES else f"[path]/{path[1]}"


def _hide_if_address(found: re.Match[str]) -> str:
    try:
        ipaddress.IPv6Address(found[0])
    except ValueError:
        return found[0]
    return "[address]" if found[0].strip(":") else found[0]
