"""`boinc keygen`, `bundle`, `add`, `list` and `withdraw`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from kinlore.base.extras import require_extra
from kinlore.base.sizes import size
from kinlore.base.tables import table
from kinlore.cli.options import DEFAULT_WORKSPACE, AsJson, File, WorkspaceDir
from kinlore.cli.output import emit, say

if TYPE_CHECKING:
    from kinlore.coordinator.store.app_store import App

KeyFile = Annotated[
    Path | None,
    Option("--key", metavar="FILE", help="The private key.", show_default="in the workspace"),
]


def keygen(
    key: KeyFile = None, workspace: WorkspaceDir = DEFAULT_WORKSPACE, as_json: AsJson = False
) -> None:
    """Make the key that signs apps. From then on, 'serve' lets anyone make an account."""
    require_extra("boinc", "kinlore boinc")
    from kinlore.api import boinc

    file = boinc.keygen(workspace, key)
    advice = "Keep a copy: clients accept no other key. Next: kinlore boinc bundle"
    emit({"private_key": str(file)}, f"Wrote {file}. {advice}", as_json)


def bundle(
    include: Annotated[
        list[str] | None,
        Option(metavar="MODULE", help="Add your own module, beyond those of submitted studies."),
    ] = None,
    output: Annotated[
        Path | None,
        Option(
            "-o", "--output", metavar="FILE", help="Write it for 'boinc add', and register nothing."
        ),
    ] = None,
    pytorch: Annotated[
        bool | None,
        Option(help="Build the large app too.", show_default="if a study or your code needs it"),
    ] = None,
    key: KeyFile = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Build, sign and register an app for this platform, which needs no Python on a host."""
    require_extra("boinc", "kinlore boinc")
    from kinlore.api import boinc

    if apps := boinc.bundle(workspace, key, include or (), output, say, pytorch):
        _announce(apps, boinc.advice(workspace), as_json)
    else:
        emit(
            {"file": str(output)}, f"Wrote {output}. On the server: kinlore boinc add FILE", as_json
        )


def add(
    file: File,
    key: KeyFile = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Register an app that 'boinc bundle -o' wrote, and sign it if it is not signed."""
    require_extra("boinc", "kinlore boinc")
    from kinlore.api import boinc

    _announce([boinc.add(workspace, file, key)], boinc.advice(workspace), as_json)


def list_apps(workspace: WorkspaceDir = DEFAULT_WORKSPACE, as_json: AsJson = False) -> None:
    """Show the apps, and which are sent."""
    require_extra("boinc", "kinlore boinc")
    from kinlore.api import boinc

    apps = boinc.list_apps(workspace)
    rows = [["version", "platform", "state", "download", "modules"]]
    for app, is_sent in apps:
        unsent = "outdated" if app.build.is_outdated else "superseded"
        state = "sent" if is_sent else "withdrawn" if app.withdrawn else unsent
        own = ", ".join(app.build.modules)
        rows.append([str(app.version), _target(app), state, _download(app), own])
    documents = [_document(app) | {"sent": is_sent} for app, is_sent in apps]
    emit({"apps": documents}, table(rows) if apps else "There is no app yet.", as_json)
    for sentence in boinc.advice(workspace):
        say(sentence)


def withdraw(
    version: Annotated[int, Argument(metavar="VERSION", min=1, max=2**31)],
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Stop sending an app, and delete its files. The version before it is sent again."""
    require_extra("boinc", "kinlore boinc")
    from kinlore.api import boinc

    app = boinc.withdraw(workspace, version)
    emit(_document(app), f"Withdrew version {version}, for {_target(app)}.", as_json)


def _announce(apps: list["App"], advice: list[str], as_json: bool) -> None:
    text = "\n".join(
        f"Registered version {app.version} for {_target(app)}: a download of {_download(app)}."
        for app in apps
    )
    emit(_document(apps[-1]) | {"apps": list(map(_document, apps))}, text, as_json)
    for sentence in advice:
        say(sentence)


def _document(app: "App") -> dict[str, object]:
    shown = app.build.model_dump(
        mode="json", include={"platform", "plan_class", "packages", "modules"}
    )
    return {"version": app.version, "withdrawn": app.withdrawn, "disk": app.build.disk} | shown


def _target(app: "App") -> str:
    return f"{app.build.platform} ({app.build.variant})"


def _download(app: "App") -> str:
    return size(app.build.launcher.size + app.build.archive.size)
