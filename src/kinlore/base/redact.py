"""Take a computer's own paths and values out of a text that will leave it."""

import contextlib
import re
from collections.abc import Callable, Mapping
from pathlib import Path


def redactor_for(
    places: Mapping[Path, str], texts: Mapping[str, str] | None = None
) -> Callable[[str], str]:
    """Each place, and the home folder, gets its name, as written or as Python quotes it.

    So does each of `texts`.
    """
    places = dict(places)
    with contextlib.suppress(RuntimeError):
        places[Path.home()] = "~"
    names = {
        spelling: name
        for place, name in places.items()
        for path in (place, place.resolve())
        if path.is_absolute() and path != path.parent
        for spelling in (str(path), path.as_posix(), str(path).replace("\\", "\\\\"))
    }
    patterns = {spelling: re.escape(spelling) + r"(?![\w-])" for spelling in names}
    patterns |= {text: re.escape(text) for text in texts or ()}
    names |= texts or {}
    pattern = re.compile("|".join(patterns[key] for key in sorted(names, key=len, reverse=True)))
    return lambda text: pattern.sub(lambda match: names[match[0]], text) if names else text
