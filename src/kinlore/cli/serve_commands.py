"""`serve`, `submit`, `pause`, `resume`, `cancel`, `invite`, `hosts`, and news and teams."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from kinlore.base.formatting import moment
from kinlore.cli.options import (
    DEFAULT_WORKSPACE,
    AsJson,
    Assignments,
    Demonstrations,
    NewName,
    Seeds,
    StartFrom,
    StudyName,
    StudySeed,
    StudySpec,
    Tags,
    WorkspaceDir,
)
from kinlore.cli.output import emit, say
from kinlore.cli.train_commands import read_submissions

Who = Annotated[str, Argument(metavar="WHO", help="An account's name, or a host's number.")]


def serve(
    host: Annotated[str, Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 picks one.")] = 8765,
    workers: Annotated[
        int | None,
        Option(
            metavar="N",
            min=0,
            max=1000,
            help="Its own slots that learn and scout. With 0 it only verifies and evaluates.",
            show_default="all cores but one",
        ),
    ] = None,
    url: Annotated[
        str | None,
        Option("--url", metavar="URL", help="As BOINC reaches it.", show_default="as it is called"),
    ] = None,
    name: Annotated[str, Option("--name", metavar="NAME", help="As BOINC shows it.")] = "kinlore",
    invite_only: Annotated[
        bool, Option("--invite-only", help="Let nobody sign up without a token.")
    ] = False,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Run the submitted studies, on this computer and on those that join it."""
    from kinlore.api import serving
    from kinlore.api.progress import PlainLines

    def announce(url: str) -> None:
        advice = "Add studies with 'kinlore submit', and people with 'kinlore invite'."
        emit({"url": url}, f"Serving {workspace} at {url}\n{advice}", as_json)
        sys.stdout.flush()

    serving.serve(
        workspace,
        host,
        port,
        workers,
        PlainLines(named=True),
        announce,
        public_url=url,
        name=name,
        invite_only=invite_only,
    )


def submit(
    study: StudySpec,
    assignments: Assignments = None,
    seed: StudySeed = None,
    seeds: Seeds = None,
    name: NewName = None,
    tags: Tags = None,
    start_from: StartFrom = None,
    demonstrations: Demonstrations = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Add a study for 'serve' to run. Again with a larger env_steps or population.size, grow it."""
    from kinlore.api import serving
    from kinlore.cli.summary import describe_status

    submissions = read_submissions(
        study, assignments, seed, seeds, name, tags, start_from, demonstrations, workspace
    )
    statuses, remarks = serving.submit(submissions, workspace)
    for remark in remarks:
        say(remark)
    documents = [status.plain() for status in statuses]
    text = "\n\n".join(map(describe_status, statuses))
    emit({"studies": documents} if seeds else documents[0], text, as_json)


def pause(
    study: StudyName = None, workspace: WorkspaceDir = DEFAULT_WORKSPACE, as_json: AsJson = False
) -> None:
    """Stop a study's units, and hand out no more until it is resumed."""
    _steer("pause", study, workspace, as_json)


def resume(
    study: StudyName = None, workspace: WorkspaceDir = DEFAULT_WORKSPACE, as_json: AsJson = False
) -> None:
    """Let a submitted study go on after a pause or a failure."""
    _steer("resume", study, workspace, as_json)


def cancel(
    study: StudyName = None, workspace: WorkspaceDir = DEFAULT_WORKSPACE, as_json: AsJson = False
) -> None:
    """End a study for good. Its agents and corpus are kept."""
    _steer("cancel", study, workspace, as_json)


def _steer(action: str, study: str | None, workspace: Path, as_json: bool) -> None:
    from kinlore.api.serving import steer
    from kinlore.cli.summary import describe_state
    from kinlore.coordinator.dispatch import admin

    status = steer(workspace, study, getattr(admin, action))
    emit(status.plain(), f"The study {status.name} is {describe_state(status)}.", as_json)


def invite(
    name: Annotated[str, Argument(metavar="NAME", help="The account, which is made if it is new.")],
    revoke: Annotated[bool, Option("--revoke", help="End all of its tokens instead.")] = False,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Print a token with which someone can lend computers. It cannot be shown again."""
    from kinlore.api import serving

    if revoke:
        count = serving.revoke(workspace, name)
        emit(
            {"account": name, "revoked": count}, f"Revoked the tokens of {name}: {count}.", as_json
        )
        return
    token = serving.invite(workspace, name)
    emit({"token": token, "account": name}, token, as_json)
    if not as_json:
        say(f"Give it to {name}, for 'kinlore join URL' or as a BOINC account key.")


def hosts_list(workspace: WorkspaceDir = DEFAULT_WORKSPACE, as_json: AsJson = False) -> None:
    """Show the hosts and the accounts, with their credit and their standing."""
    from kinlore.api.serving import list_hosts
    from kinlore.cli.fleet_summary import describe_hosts

    hosts, accounts = list_hosts(workspace)
    document = {"hosts": [h.plain() for h in hosts], "accounts": [a.plain() for a in accounts]}
    emit(document, describe_hosts(hosts, accounts), as_json)


def hosts_ban(
    who: Who,
    reason: Annotated[
        str | None, Option(metavar="TEXT", help="An account's owner sees it.")
    ] = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Give no more work to an account or a host, and drop its unverified results."""
    from kinlore.api.serving import set_ban

    emit({"banned": who}, f"Banned {set_ban(workspace, who, True, reason)}.", as_json)


def hosts_release(
    who: Who, workspace: WorkspaceDir = DEFAULT_WORKSPACE, as_json: AsJson = False
) -> None:
    """End a ban or a quarantine."""
    from kinlore.api.serving import set_ban

    emit({"released": who}, f"Released {set_ban(workspace, who, False)}.", as_json)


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
    from kinlore.base.tables import table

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
