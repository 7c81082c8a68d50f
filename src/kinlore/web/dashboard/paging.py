"""A page of a sorted list, from a query or from memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Select, func, select

from kinlore.base.errors import brief
from kinlore.web.guards import Refusal

Document = dict[str, Any]
PAGE_SIZE = 50


@dataclass(frozen=True, slots=True)
class View:
    page: int = 1
    sort: str = ""  # A field, with a minus sign for descending.
    size: int = PAGE_SIZE
    counts_all: bool = False  # However long that takes.

    @property
    def offset(self) -> int:
        return (self.page - 1) * self.size

    def listing(self, items: Sequence[Any], total: int, is_exact: bool = True) -> Document:
        return {
            "items": items,
            "page": self.page,
            "first": self.offset + 1,
            "has_next": total > self.offset + self.size,
            "total": total,
            "total_is_exact": is_exact,
            "sort": self.sort,
        }

    def query(
        self, connection: Connection, query: "Select[*tuple[Any, ...]]", usual_sort: str
    ) -> Document:
        rows, sort = query.order_by(None).subquery(), self.sort or usual_sort
        if (column := rows.c.get(name := sort.removeprefix("-"))) is None:
            raise Refusal(400, f"There is no field {brief(name)} to sort by.")
        order = column.desc() if sort.startswith("-") else column.asc().nulls_last()
        page = select(rows).order_by(order, *rows.c).offset(self.offset).limit(self.size)
        items = list(map(dict, connection.execute(page).mappings()))
        total = self.offset + len(items)
        if not 0 < len(items) < self.size:
            total = connection.execute(select(func.count()).select_from(rows)).scalar_one()
        return self.listing(items, total) | {"sort": sort}


def describe_page(listing: Document) -> str:
    first, shown, total = listing["first"], len(listing["items"]), listing["total"]
    part = f"{first:,} to {first + shown - 1:,} of" if 0 < shown < total else "Total:"
    return f"{part} {'' if listing['total_is_exact'] else 'at least '}{total:,}"


def page_of(items: Sequence[Document], view: View) -> Document:
    return view.listing(in_order(items, view.sort)[view.offset :][: view.size], len(items))


def in_order(items: Sequence[Document], sort: str) -> list[Document]:
    """`scores.return` looks inside a field. Items without a value come last either way."""
    name = sort.removeprefix("-")
    keyed = [(_sort_key(item, name), item) for item in items]
    known = [pair for pair in keyed if pair[0]]
    known.sort(key=lambda pair: pair[0], reverse=sort.startswith("-"))
    return [item for _, item in known] + [item for key, item in keyed if not key]


def _sort_key(item: Document, name: str) -> tuple[Any, ...]:
    outer, _, inner = name.partition(".")
    value = item.get(outer)
    if inner:
        value = value.get(inner) if isinstance(value, Mapping) else None
    if isinstance(value, Mapping):
        value = value.get("mean", str(value))
    if value is None:
        return ()
    return (0, value) if isinstance(value, int | float) else (1, str(value).casefold())
