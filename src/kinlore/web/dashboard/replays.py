"""Animations, made by `kinlore watch` in a process of its own, since that runs the user's code."""

import html
import tempfile
import textwrap
import threading
from collections import OrderedDict
from pathlib import Path

from fastapi import Response

from kinlore.base.platform import child

_KEPT, _MOST_SECONDS = 16, 90.0
_PUBLIC_REASON = "The operator can see why with 'kinlore watch'."


class Replays:
    """One is made at a time, and the latest are kept."""

    def __init__(self, workspace: Path, *, public: bool) -> None:
        self._workspace, self._public = workspace, public
        self._kept: OrderedDict[tuple[object, ...], Response] = OrderedDict()
        self._making = threading.Lock()

    def picture(self, study_id: int, study: str, option: str) -> Response:
        key = study_id, option
        if (kept := self._kept.get(key)) is not None:
            return kept
        if not self._making.acquire(blocking=False):
            return _notice("Another replay is being made. Load this page again in a moment.")
        try:
            made = self._make(study, option)
            if isinstance(made, str):
                # The reason may quote the environment's arguments, folders or own errors.
                return _notice(_PUBLIC_REASON if self._public else made)
            self._kept[key] = picture = Response(made, media_type="image/gif")
            if len(self._kept) > _KEPT:
                self._kept.popitem(last=False)
            return picture
        finally:
            self._making.release()

    def _make(self, study: str, option: str) -> bytes | str:
        with tempfile.TemporaryDirectory(prefix="kinlore-") as scratch:
            file, log = Path(scratch, "replay.gif"), Path(scratch, "log.txt")
            words = ["watch", f"--workspace={self._workspace}", f"--study={study}", option]
            with log.open("wb") as errors:
                status = child.run("kinlore", [*words, f"--output={file}"], errors, _MOST_SECONDS)
            if file.exists():
                return file.read_bytes()
            lines = log.read_text(errors="replace").strip().splitlines()
            return (
                lines[-1].removeprefix("Error: ") if lines and status > 0 else "It took too long."
            )


def _notice(text: str) -> Response:
    """The reason as a picture, since the page has asked for one."""
    lines = textwrap.wrap(f"No replay. {text}", 56)[:8]
    spans = "".join(f'<tspan x="16" dy="22">{html.escape(line)}</tspan>' for line in lines)
    picture = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="480" height="{22 * len(lines) + 28}">'
        f'<text y="8" font-family="sans-serif" font-size="14" fill="#888">{spans}</text></svg>'
    )
    return Response(picture, media_type="image/svg+xml", headers={"cache-control": "no-store"})
