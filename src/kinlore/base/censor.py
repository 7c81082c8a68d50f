"""Take a computer's own paths out of a text that will leave it."""

import contextlib
import re
from collections.abc import Callable, Mapping
from pathlib import Path


def censor_for(places: Mapping[Path, str]) -> Callable[[str], str]:
    """Each place, and the home folder, gets its name, as written or as Python quotes it."""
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
    longest_first = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = re.compile(f"({longest_first})(?![\\w-])")
    return lambda text: pattern.sub(lambda match: names[match[1]], text) if names else text
