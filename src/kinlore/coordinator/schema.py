"""The tables as they are now. `migrations/` creates them, and a test holds the two equal."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Float,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
)

metadata = MetaData()


def _owner(table: str, name: str) -> Column[int]:
    return Column(name, Integer, ForeignKey(f"{table}.id", ondelete="CASCADE"), nullable=False)


def _counter(name: str) -> Column[int]:
    return Column(name, BigInteger, nullable=False, default=0)


studies = Table(
    "studies",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("tags", JSON, nullable=False),
    Column("state", Text, nullable=False),  # running, done or failed
    Column("error", Text),
    Column("created_at", Float, nullable=False),
    Column("started_at", Float, nullable=False),  # The latest start or resumption.
    Column("active_at", Float, nullable=False),  # Up to when `seconds` has been counted.
    Column("seconds", Float, nullable=False, default=0),
    Column("settings", JSON, nullable=False),
    Column("identity", JSON, nullable=False),
    Column("source", JSON, nullable=False),
    Column("facts", JSON, nullable=False),
    Column("code", JSON, nullable=False),
    Column("code_changed_in", Integer),  # When it, or the package, last did.
    Column("versions", JSON, nullable=False),
    Column("start", JSON),  # The exported agent that it began from.
    Column("baseline", JSON),
    Column("replays", Boolean, nullable=False, default=True),
    Column("scouting_exhausted", Boolean, nullable=False, default=False),
    Column("phase", Text, nullable=False),
    _counter("round"),  # A round is the units that one phase waits for.
    _counter("generation"),
    _counter("env_steps"),
    _counter("scout_steps"),
    _counter("replay_steps"),
    _counter("eval_steps"),
    Column("best_agent_id", Integer),
    Column("time_spent", JSON, nullable=False, server_default="{}"),  # By kind of unit, and phase.
    Column("device", Text),  # That it last learned on.
    sqlite_autoincrement=True,  # A deleted study's id names its blobs, so it is never reused.
)

notices = Table(
    "notices",
    metadata,
    Column("id", Integer, primary_key=True),
    _owner("studies", "study_id"),
    Column("topic", Text, nullable=False),
    Column("text", Text, nullable=False),
    UniqueConstraint("study_id", "topic"),
)

# A row is one place in the population for one generation, and is never trained again.
agents = Table(
    "agents",
    metadata,
    Column("id", Integer, primary_key=True),
    _owner("studies", "study_id"),
    Column("name", Text, nullable=False),
    Column("generation", Integer, nullable=False),
    Column("place", Integer, nullable=False),
    Column("parents", JSON, nullable=False),
    Column("hyperparameters", JSON, nullable=False),
    Column("steps_lived", BigInteger, nullable=False),
    Column("checkpoint", Text),
    Column("metrics", JSON),  # Of its learning.
    Column("scores", JSON),  # Of its latest evaluation.
    UniqueConstraint("study_id", "name"),
    Index("agents_by_generation", "study_id", "generation"),
)

discoveries = Table(
    "discoveries",
    metadata,
    Column("id", Integer, primary_key=True),
    _owner("studies", "study_id"),
    Column("digest", Text, nullable=False),
    Column("seed", BigInteger, nullable=False),
    Column("actions", LargeBinary, nullable=False),  # zlib, of little-endian values.
    Column("length", Integer, nullable=False),
    Column("total", Float, nullable=False),
    Column("origin", Text, nullable=False),  # scout, agent or import
    Column("finder", Text),  # The scout's or agent's name.
    Column("grew_from", Text),
    Column("env_version", Text, nullable=False),  # With which it was replayed.
    Column("generation", Integer, nullable=False),
    UniqueConstraint("study_id", "digest"),
    Index("discoveries_by_origin", "study_id", "origin"),
    Index("discoveries_by_return", "study_id", "total"),
)

# The part of the corpus that scouts go on from: seeds whose search is unfinished.
frontiers = Table(
    "frontiers",
    metadata,
    Column("id", Integer, primary_key=True),
    _owner("studies", "study_id"),
    Column("scout", Text),  # Whose it is, if the corpus is not shared.
    Column("seed", BigInteger, nullable=False),
    Column("fine", Boolean, nullable=False),
    Column("blob", Text, nullable=False),
)

generations = Table(
    "generations",
    metadata,
    Column("id", Integer, primary_key=True),
    _owner("studies", "study_id"),
    Column("number", Integer, nullable=False),
    Column("env_steps", BigInteger, nullable=False),
    Column("seconds", Float, nullable=False),
    Column("closed_at", Float, nullable=False),
    Column("best_agent", Text),
    Column("scalars", JSON, nullable=False),
    UniqueConstraint("study_id", "number"),
)

units = Table(
    "units",
    metadata,
    Column("id", Integer, primary_key=True),
    _owner("studies", "study_id"),
    Column("round", Integer, nullable=False),
    Column("generation", Integer, nullable=False),
    Column("kind", Text, nullable=False),
    Column("state", Text, nullable=False),  # waiting, running, done or failed
    _counter("start_env_steps"),
    _counter("target_env_steps"),
    Column("task", JSON, nullable=False),
    Column("finder", Text),  # Whose discoveries a scout or verify unit handles.
    Column("manifest", JSON),
    Index("units_by_round", "study_id", "round"),
    Index("units_by_state", "study_id", "state"),
    sqlite_autoincrement=True,
)

attempts = Table(
    "attempts",
    metadata,
    Column("id", Integer, primary_key=True),
    _owner("units", "unit_id"),
    Column("host", Text, nullable=False),
    Column("slot", Integer, nullable=False),
    Column("state", Text, nullable=False),  # running, done, interrupted or failed
    Column("started_at", Float, nullable=False),
    Column("ended_at", Float),
    _counter("env_steps"),
    Column("blame", Text),
    Column("cause", Text),
    Column("message", Text),
    Index("attempts_by_unit", "unit_id"),
    Index("attempts_by_state", "state"),
    sqlite_autoincrement=True,
)
