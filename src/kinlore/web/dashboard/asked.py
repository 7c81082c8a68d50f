"""What a request's address says."""

import re
from urllib.parse import urlencode

from fastapi import Request

from kinlore.coordinator.reports.curves import Axes
from kinlore.web.dashboard.paging import PAGE_SIZE, Document, View
from kinlore.web.guards import Refusal

_LAST_PAGE, _CURVE_POINTS = 1_000_000, 50


class Asked:
    def __init__(self, request: Request) -> None:
        self.parameters = dict(request.query_params)
        self._values = self.parameters | request.path_params
        self.query, self.among = self.text("q"), self.text("in") or "studies"

    @property
    def id(self) -> int:
        if not re.fullmatch("[0-9]{1,18}", self.text("id")):
            raise Refusal(404, "There is nothing at this address.")
        return self.number("id")

    @property
    def axes(self) -> Axes:
        if (against := self.text("against") or "steps") not in ("steps", "seconds"):
            raise Refusal(400, "against must be steps or seconds.")
        return Axes(
            self.text("metric"), "steps" if against == "steps" else "seconds", _CURVE_POINTS
        )

    def text(self, name: str) -> str:
        return self._values.get(name, "")

    def number(self, name: str) -> int:
        if not re.fullmatch("[0-9]{0,18}", text := self.text(name)):
            raise Refusal(400, f"{name} must be a whole number.")
        return int(text or 0)

    def view(self, prefix: str = "", sort: str = "", size: int = PAGE_SIZE) -> View:
        """Each of a page's lists but the main one has a prefix for its `page` and `sort`."""
        page = min(self.number(f"{prefix}page") or 1, _LAST_PAGE)
        return View(page, self.text(f"{prefix}sort") or sort, size, self.text("count") == "all")

    def link(self, changes: dict[str, object]) -> str:
        """Return this page's query string with these values. An empty one is left out."""
        return "?" + urlencode({k: v for k, v in (self.parameters | changes).items() if v})

    def sorting(self, listing: Document, field: str, is_number: bool, prefix: str) -> str:
        """Return a heading's link. Numbers descend first, and a second click reverses."""
        descends = listing["sort"] == field or (is_number and listing["sort"] != f"-{field}")
        page = None if "total" in listing else listing["page"]  # Groups are sorted within theirs.
        return self.link({f"{prefix}sort": "-" * descends + field, f"{prefix}page": page})
