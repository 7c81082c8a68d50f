"""`search` and `dashboard`."""

import sys
from typing import Annotated, Any

from typer import Argument, Option

from kinlore.base.errors import printable
from kinlore.base.formatting import moment, number
from kinlore.base.tables import table
from kinlore.cli.options import DEFAULT_WORKSPACE, AsJson, WorkspaceDir
from kinlore.cli.output import emit, say

_COLUMNS = {
    "studies": "name env state seed generation return tags created",
    "agents": "name study generation steps_lived return success lr",
    "discoveries": "id study return length seed origin finder host",
    "attempts": "id study kind state cause host created",
    "hosts": "id name account state slots done failed credit",
}


def search(
    query: Annotated[
        str, Argument(metavar="QUERY", help="In Lucene's syntax: 'env:cart* seed:[1 TO 3]'.")
    ],
    among: Annotated[
        str, Option("--in", metavar="KIND", help=f"{', '.join(_COLUMNS)}.")
    ] = "studies",
    limit: Annotated[int, Option(metavar="N", min=1, max=10**6, help="The most results.")] = 1000,
    sort: Annotated[
        str, Option(metavar="[-]FIELD", help="The order; -FIELD descends.", show_default=False)
    ] = "",
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Find studies, agents, discoveries, attempts or hosts."""
    from kinlore.api.browsing import search_workspace

    found = search_workspace(workspace, among, query, limit, sort)
    names = _COLUMNS[among].split()
    rows = [[_cell(name, item[name]) for name in names] for item in found.items]
    emit(found.items, table([names, *rows]) if rows else "Nothing matches.", as_json)
    if found.total:
        more = f" These are the first {limit:,}; --limit gives more." * (found.total > limit)
        say(f"{'' if found.is_exact else 'At least '}{found.total:,} found.{more}")
    for hint in found.hints:
        say(f"Hint: {hint}")


def _cell(name: str, value: Any) -> str:
    if name == "created":
        return moment(value)
    if value is None or isinstance(value, float):
        return number(value)
    return printable(", ".join(value) if isinstance(value, list) else str(value))


def dashboard(
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 picks one.")] = 8766,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Show the workspace in a browser, live and read-only, until Ctrl-C."""
    from kinlore.api.browsing import show_dashboard

    def announce(url: str, is_own: bool) -> None:
        emit({"url": url}, f"The dashboard of {workspace} is at {url}", as_json)
        sys.stdout.flush()
        if not is_own:
            say(
                "Others can reach that address, so it shows only the public side of submitted "
                "studies. To see everything from elsewhere, leave out --host and use an SSH tunnel."
            )

    show_dashboard(workspace, host, port, announce)
