"""`join` and `doctor`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, prompt

from kinlore.base.errors import InputError
from kinlore.cli.options import AsJson, Assignments
from kinlore.cli.output import emit, say

_DEFAULT_FOLDER = Path("kinlore-work")
WorkDir = Annotated[
    Path, Option("--dir", metavar="DIR", help="Keeps this host's identity and its work.")
]


def join(
    url: Annotated[str, Argument(metavar="URL", help="The server's.")],
    token: Annotated[
        str | None,
        Option(
            metavar="T",
            envvar="KINLORE_TOKEN",
            help="From the server's operator.",
            show_default="asked for",
        ),
    ] = None,
    folder: WorkDir = _DEFAULT_FOLDER,
    cpus: Annotated[
        int | None, Option(metavar="N", min=1, help="Cores to lend.", show_default="half")
    ] = None,
    memory: Annotated[
        str | None, Option(metavar="4GB", help="Memory to lend.", show_default="half")
    ] = None,
    disk: Annotated[
        str | None, Option(metavar="2GB", help="The most that DIR may hold.", show_default="2GB")
    ] = None,
    gpus: Annotated[
        str | None, Option(metavar="0,1", help="GPUs to lend.", show_default="none")
    ] = None,
    per_gpu: Annotated[
        int | None, Option(metavar="N", min=1, help="Slots on each GPU.", show_default="1")
    ] = None,
    modules: Annotated[
        list[str] | None,
        Option(
            "--allow-env", metavar="MODULE", help="Let studies run this module. May be repeated."
        ),
    ] = None,
    arguments: Annotated[
        Path | None,
        Option(metavar="FILE", help="YAML with your values for arguments that a study leaves out."),
    ] = None,
    allow_http: Annotated[
        bool, Option("--allow-http", help="Send the token unencrypted to another computer.")
    ] = False,
    name: Annotated[
        str | None,
        Option("--name", metavar="NAME", help="As the operator sees it.", show_default="its own"),
    ] = None,
) -> None:
    """Lend this computer to a server, within limits, until Ctrl-C."""
    from kinlore.api.volunteer import make_config
    from kinlore.cli.volunteer_view import describe_config, open_volunteer_view
    from kinlore.engines.volunteer import lend

    if token is None:
        if not sys.stdin.isatty():
            raise InputError("join needs a token. Set KINLORE_TOKEN, or give --token.")
        token = prompt("Token", hide_input=True, err=True)
    config = make_config(
        url, token, folder, name=name, cpus=cpus, memory=memory, disk=disk, gpu_list=gpus,
        per_gpu=per_gpu, modules=modules or (), arguments=arguments, allow_http=allow_http,
    )  # fmt: skip
    say(describe_config(config))
    try:
        with open_volunteer_view() as view:
            lend(config, view, view.show)
    except KeyboardInterrupt:
        say("Stopped. Any finished work that the server has not taken is handed in next time.")
        raise Exit(130) from None


def doctor(
    study: Annotated[
        str | None,
        Argument(metavar="[STUDY]", help="As for train. Say how it would learn here, and why."),
    ] = None,
    assignments: Assignments = None,
    gpu_test: Annotated[
        bool,
        Option("--gpu-test", help="Train briefly on each GPU, and compare it with the CPU."),
    ] = False,
    folder: WorkDir = _DEFAULT_FOLDER,
    as_json: AsJson = False,
) -> None:
    """Show what this computer has and can run, and how to mend what it cannot."""
    from kinlore.api.doctor import examine
    from kinlore.cli.host_report import describe_host_report
    from kinlore.config.request import parse_assignments, read_request

    if assignments and study is None:
        raise InputError("--set needs a study, as in: kinlore doctor cartpole --set KEY=VALUE")
    request = None if study is None else read_request(study, parse_assignments(assignments or []))
    report = examine(folder, request, gpu_test=gpu_test)
    emit(report.plain(), describe_host_report(report), as_json)
    if gpu_test and any(gpu.problem for gpu in report.gpus):
        raise Exit(1)
