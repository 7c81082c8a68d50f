"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

DEFAULT_WORKSPACE = Path("runs")

WorkspaceDir = Annotated[
    Path, Option("-w", "--workspace", metavar="DIR", help="The folder that holds the studies.")
]
StudyName = Annotated[
    str | None, Option("--study", metavar="NAME", help="The study.", show_default="the latest")
]
AgentName = Annotated[
    str | None, Option("--agent", metavar="NAME", help="The agent.", show_default="the best")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document, and nothing else.")]
Assignments = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
]
StudySeed = Annotated[
    int | None, Option("--seed", metavar="N", help="The study's seed.", show_default="0")
]
EpisodeSeed = Annotated[
    int | None,
    Option(
        "--seed",
        metavar="N",
        min=0,
        max=2**62,
        help="The first episode's seed; the others count up.",
        show_default="unseen seeds",
    ),
]
StudySpec = Annotated[
    str,
    Argument(
        metavar="STUDY",
        help="A preset (keycorridor, cartpole, pendulum, pong, montezuma, rna), a Gymnasium id, "
        "module:Id, module:function or a YAML file.",
    ),
]
File = Annotated[Path, Argument(metavar="FILE")]
Seeds = Annotated[
    str | None, Option(metavar="1,2,3", help="Run a study for each seed, on the same workers.")
]
NewName = Annotated[
    str | None,
    Option("--name", metavar="NAME", help="The study's name.", show_default="from its settings"),
]
Tags = Annotated[list[str] | None, Option("--tag", metavar="TAG", help="A label. May be repeated.")]
StartFrom = Annotated[
    Path | None, Option("--from", metavar="FILE", help="Start from an exported agent.")
]
Demonstrations = Annotated[
    Path | None,
    Option(
        metavar="FILE|MODULE:FUNCTION",
        help="Episodes to imitate: a corpus file, or your own policy function.",
    ),
]
