"""`boinc news` and `boinc remove-team`."""

from typing import Annotated

from typer import Argument, Option

from kinlore.base.formatting import moment
from kinlore.base.tables import table
from kinlore.cli.options import DEFAULT_WORKSPACE, AsJson, WorkspaceDir
from kinlore.cli.output import emit


def news(
    title: Annotated[str | None, Argument(metavar="[TITLE]", help="Of a new item.")] = None,
    text: Annotated[str, Argument(metavar="[TEXT]", help="Plain text.", show_default=False)] = "",
    remove: Annotated[
        int | None, Option(metavar="N", min=1, max=2**60, help="Remove this item.")
    ] = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """List the news, or add an item for the home page and BOINC Manager's notices."""
    from kinlore.api.serving import change_news

    items = change_news(workspace, title, text, remove)
    rows = [[str(item["id"]), moment(1000 * item["created_at"]), item["title"]] for item in items]
    listing = table([["item", "added (UTC)", "title"], *rows]) if rows else "There is no news."
    emit({"news": items}, listing, as_json)


def remove_team(
    name: Annotated[str, Argument(metavar="NAME", help="The team.")],
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Remove a team, such as one that is spam. Its members keep their own credit."""
    from kinlore.api import serving

    serving.remove_team(workspace, name)
    emit({"removed": name}, f"Removed the team {name}.", as_json)
