"""A task's one input and one output: a line of JSON, then the files whose sizes it lists."""

import itertools
import json
import sys
from collections.abc import Iterable, Mapping
from typing import Any

INPUT_NAME, OUTPUT_NAME, ARCHIVE_NAME = "task.in", "task.out", "app.zip"  # As opened in a slot.
PROGRAM = "kinlore-worker" + ".exe" * (sys.platform == "win32")
MOST_HEADER_BYTES = 8 * 2**20


def seal(header: Mapping[str, Any], files: Iterable[bytes] = ()) -> bytes:
    files = list(files)
    line = json.dumps({**header, "sizes": list(map(len, files))})
    return b"".join([line.encode(), b"\n", *files])


def unseal(data: bytes) -> tuple[dict[str, Any], list[bytes]]:
    """Raise ValueError for anything that `seal` did not write."""
    try:
        start = data.index(b"\n", 0, MOST_HEADER_BYTES) + 1
        header = json.loads(data[:start])
        sizes = header.pop("sizes")
        whole = all(type(n) is int and n > 0 for n in sizes) and start + sum(sizes) == len(data)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        whole = False
    if not whole:
        raise ValueError("it is cut short, or not a task's file")
    edges = itertools.accumulate(sizes, initial=start)
    return header, [data[first:last] for first, last in itertools.pairwise(edges)]
