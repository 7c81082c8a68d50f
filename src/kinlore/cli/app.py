"""The tree of commands, and their exit codes."""

import io
import sys
from typing import Annotated

from typer import Exit, Option, Typer

from kinlore.base.errors import InputError, WorkError
from kinlore.cli import (
    agent_commands,
    bench_command,
    boinc_commands,
    browse_commands,
    explain_command,
    host_commands,
    results_command,
    serve_commands,
    train_commands,
    workspace_commands,
)
from kinlore.cli.output import say

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"kinlore {version('kinlore')}")
        raise Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train populations of reinforcement-learning agents that share verified discoveries.

    Start with: kinlore train cartpole
    """


app.command()(train_commands.train)
app.command()(train_commands.config)
app.command()(workspace_commands.status)
app.command()(results_command.evaluate)
app.command()(agent_commands.watch)
app.command()(agent_commands.export)
app.command()(results_command.results)
app.command()(browse_commands.dashboard)
# A query may begin with a minus sign.
app.command(context_settings={"ignore_unknown_options": True})(browse_commands.search)
app.command()(explain_command.explain)
app.command()(workspace_commands.delete)
app.command()(workspace_commands.backup)
app.command()(workspace_commands.restore)
app.command()(serve_commands.serve)
app.command()(serve_commands.submit)
app.command()(serve_commands.pause)
app.command()(serve_commands.resume)
app.command()(serve_commands.cancel)
app.command()(serve_commands.invite)
app.command()(host_commands.join)
app.command()(host_commands.doctor)
app.command()(bench_command.bench)


def _group(name: str, summary: str) -> Typer:
    group = Typer(no_args_is_help=True, rich_markup_mode=None, help=summary)
    app.add_typer(group, name=name)
    return group


_hosts = _group("hosts", "List, ban or release hosts.")
_hosts.command("list")(serve_commands.hosts_list)
_hosts.command("ban")(serve_commands.hosts_ban)
_hosts.command("release")(serve_commands.hosts_release)
_corpus = _group("corpus", "Export or import discoveries.")
_corpus.command("export")(workspace_commands.corpus_export)
_corpus.command("import")(workspace_commands.corpus_import)
_boinc = _group("boinc", "Run a BOINC project: its key, apps, news and teams.")
_boinc.command("keygen")(boinc_commands.keygen)
_boinc.command("bundle")(boinc_commands.bundle)
_boinc.command("add")(boinc_commands.add)
_boinc.command("list")(boinc_commands.list_apps)
_boinc.command("withdraw")(boinc_commands.withdraw)
_boinc.command("news")(serve_commands.news)
_boinc.command("remove-team")(serve_commands.remove_team)
_group("unit", "Run a single unit of work.").command("run")(workspace_commands.unit_run)


def run() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name may not fit the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="kinlore")
    except (InputError, WorkError, OSError) as error:
        say(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
