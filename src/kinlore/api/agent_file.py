"""A trained agent at rest: taken from a workspace, or written to and read from one file."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field

from kinlore.base.errors import InputError, refuse_newer
from kinlore.base.tensors import Array, pack, prefixed, section, unpack
from kinlore.config import sharing
from kinlore.config.environment import EnvFacts, Source
from kinlore.config.record import Record
from kinlore.config.settings import Settings
from kinlore.coordinator.store import agent_store, corpus_store, design_store
from kinlore.coordinator.store.study import Study
from kinlore.coordinator.store.workspace import Workspace
from kinlore.corpus.discovery import Discovery
from kinlore.envs.batch import EnvRecipe

AGENT_FORMAT = 3


class AgentHeader(Record):
    format: int = AGENT_FORMAT
    study: str
    agent: str
    steps_lived: int = Field(ge=0, le=10**17)
    hyperparameters: dict[str, float]
    scores: dict[str, float]
    versions: dict[str, str]
    settings: Settings
    source: Source
    facts: EnvFacts

    @property
    def recipe(self) -> EnvRecipe:
        return EnvRecipe(self.settings, self.source, self.facts)


@dataclass(frozen=True)
class SavedAgent:
    header: AgentHeader
    network: dict[str, Array]

    @cached_property
    def shared(self) -> sharing.Shared:
        return sharing.shared(self.header.settings, self.header.source)

    def to_bytes(self) -> bytes:
        """The file is for other people, so it holds only what may be shared."""
        shared = {"settings": self.shared.settings, "source": self.shared.source}
        header = self.header.model_copy(update=shared)
        return pack(prefixed("network", self.network), header.plain())


@contextmanager
def open_study(path: Path, name: str | None, *, write: bool = False) -> Iterator[Study]:
    with Workspace(path) as workspace:
        database = workspace.database
        with database.writing() if write else database.reading() as connection:
            yield Study.by_name(workspace, connection, name)


def from_workspace(path: Path, study_name: str | None, agent_name: str | None = None) -> SavedAgent:
    # A running study must not clean the checkpoint away meanwhile.
    with Workspace(path) as workspace, workspace.database.undisturbed() as connection:
        study = Study.by_name(workspace, connection, study_name)
        if study.settings.designs:
            raise InputError(
                f"The study '{study.name}' seeks discoveries, so it has no agent that plays. "
                "'kinlore corpus export best.csv --best' writes its results."
            )
        agent = agent_store.find(study, agent_name)
        if agent.checkpoint is None:
            raise InputError(f"The agent {agent.name} is still learning.")
        if agent_name and not (study.blobs.path / agent.checkpoint).exists():
            raise InputError(
                f"The checkpoint of {agent.name} was not kept: only the living and the best are. "
                "Set keep_checkpoints to all to keep every one."
            )
        fields: dict[str, Any] = {
            key: getattr(study.row, key) for key in ("versions", "settings", "source", "facts")
        }
        header = AgentHeader(
            study=study.name,
            agent=agent.name,
            steps_lived=agent.steps_lived,
            hyperparameters=agent.hyperparameters,
            scores=agent.scores or {},
            **fields,
        )
        return SavedAgent(header, section("network", unpack(study.blobs.get(agent.checkpoint))[0]))


def for_export(path: Path, study_name: str | None, agent_name: str | None) -> SavedAgent:
    """A design study's model of proposals takes the place of an agent."""
    with open_study(path, study_name) as study:
        if study.settings.designs and not agent_name:
            header = AgentHeader(
                study=study.name, agent="proposals", steps_lived=study.row.env_steps,
                hyperparameters={}, scores={}, versions=study.row.versions,
                settings=study.settings, source=study.source, facts=study.facts,
            )  # fmt: skip
            return SavedAgent(header, design_store.model_arrays(study))
    return from_workspace(path, study_name, agent_name)


def from_file(path: Path) -> SavedAgent:
    try:
        arrays, header = unpack(path.read_bytes())
        refuse_newer(f"The agent {path}", header.get("format"), AGENT_FORMAT)
        saved = SavedAgent(AgentHeader(**header), section("network", arrays))
    except OSError as error:
        raise InputError(f"Cannot read the agent {path}: {error.strerror}.") from None
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"Cannot read the agent {path}: {str(error).splitlines()[0]}.") from None
    if saved.header.source.folders or saved.header.source.cwd:
        raise InputError(f"The agent {path} names folders to import from, which no export does.")
    return saved


def read_discovery(path: Path, study_name: str | None, number: int) -> tuple[EnvRecipe, Discovery]:
    with open_study(path, study_name) as study:
        if discovery := corpus_store.by_id(study, number):
            return study.recipe, discovery
    raise InputError(
        f"The study '{study.name}' has no discovery {number}. 'kinlore search --in discoveries' "
        "gives their numbers."
    )
