"""The tables as they are now. `migrations/` creates them, and a test holds the two equal."""

import secrets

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
    PrimaryKeyConstraint,
    Table,
    Text,
    UniqueConstraint,
    text,
)

from kinlore.coordinator.store.columns import owner, zero

metadata = MetaData()
TAKEN = -1


def _counter(name: str) -> Column[int]:
    return Column(name, BigInteger, nullable=False, default=0)


studies = Table(
    "studies",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),
    Column("tags", JSON, nullable=False),
    Column("state", Text, nullable=False),  # running, paused, done, failed or cancelled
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
    zero("served", Boolean),  # Whether `serve` runs it, and not `train`.
    Column("secret", Text),  # It is mixed into the seeds that rank a served study's agents.
    Column("measures", JSON, nullable=False, server_default="{}"),
    zero("lent_seconds", Float),  # The study with the fewest is next to get a host.
    zero("late_steps", BigInteger),
    zero("asynchronous", Boolean),  # Whether it has left rounds behind.
    Column("common_start_id", Integer),  # The agent whose weights its learners then take up.
    Column("fingerprint", JSON),  # How its environment behaves.
    zero("outdated", Boolean),  # Whether its environment has changed since.
    Column("played", LargeBinary),  # A few episodes of its newest evaluation.
    zero("audits_after", Float),  # Until then, audits have had their share of the time.
    sqlite_autoincrement=True,  # A deleted study's id names its blobs, so it is never reused.
)

notices = Table(
    "notices",
    metadata,
    Column("id", Integer, primary_key=True),
    owner("studies", "study_id"),
    Column("topic", Text, nullable=False),
    Column("text", Text, nullable=False),
    UniqueConstraint("study_id", "topic"),
)

# A row is one place in the population for one generation, and is never trained again.
agents = Table(
    "agents",
    metadata,
    Column("id", Integer, primary_key=True),
    owner("studies", "study_id"),
    Column("name", Text, nullable=False),
    Column("generation", Integer, nullable=False),
    Column("place", Integer, nullable=False),
    Column("parents", JSON, nullable=False),
    Column("hyperparameters", JSON, nullable=False),
    Column("steps_lived", BigInteger, nullable=False),
    Column("checkpoint", Text),
    Column("metrics", JSON),  # Of its learning.
    Column("scores", JSON),  # To show: of its own generation's ranking, or a winner's fresh ones.
    Column("ranking", JSON),  # To compare: of the latest ranking that it played in.
    Column("corpus", Text),  # The hash of what it was given to imitate. Empty: none. None: unknown.
    # On a server: each unit that trained it, with the weights that it began and ended with.
    Column("slices", JSON),
    UniqueConstraint("study_id", "name"),
    Index("agents_by_generation", "study_id", "generation"),
)

# A served study's places in the population. Each trains one agent after another.
learners = Table(
    "learners",
    metadata,
    owner("studies", "study_id"),
    Column("place", Integer, nullable=False),
    Column("hyperparameters", JSON, nullable=False),
    Column("agent_id", Integer),  # Its newest.
    Column("follows", Integer),  # The agent that selection has put in the place of that one.
    zero("generation", Integer),  # The last whose merge it has taken up.
    Column("unit_id", Integer),  # While one is open.
    Column("parents", JSON),  # What that unit began from.
    Column("host_id", Integer),  # That trained it last.
    zero("freed_at", Float),
    PrimaryKeyConstraint("study_id", "place"),
)

evaluations = Table(
    "evaluations",
    metadata,
    owner("agents", "agent_id"),
    Column("first_seed", BigInteger, nullable=False),
    Column("episodes", Integer, nullable=False),
    Column("generation", Integer, nullable=False),  # In which it was played.
    Column("scores", JSON, nullable=False),
    Column("variance", Float, nullable=False),  # Of the mean of the ranking metric.
    PrimaryKeyConstraint("agent_id", "generation", "first_seed", "episodes"),
)

discoveries = Table(
    "discoveries",
    metadata,
    Column("id", Integer, primary_key=True),
    owner("studies", "study_id"),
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
    Column("attempt_id", Integer),  # That claimed it.
    zero("imported", Boolean),  # Even if the study had found it already.
    zero("imitated_in", Integer),  # The last generation that was given this import.
    UniqueConstraint("study_id", "digest"),
    Index("discoveries_by_origin", "study_id", "origin"),
    Index("discoveries_by_generation", "study_id", "generation", "origin"),
    Index("imports", "study_id", "imitated_in", "digest", sqlite_where=text("imported = 1")),
    Index("discoveries_by_return", "study_id", "total"),
    Index("discoveries_by_seed", "study_id", "seed"),
)

# The part of the corpus that scouts go on from: seeds whose search is unfinished.
frontiers = Table(
    "frontiers",
    metadata,
    Column("id", Integer, primary_key=True),
    owner("studies", "study_id"),
    Column("scout", Text),  # Whose it is, if the corpus is not shared.
    Column("seed", BigInteger, nullable=False),
    Column("fine", Boolean, nullable=False),
    Column("blob", Text, nullable=False),
    Column("lent", Text),  # The blob that a server's scout was last given.
)

generations = Table(
    "generations",
    metadata,
    Column("id", Integer, primary_key=True),
    owner("studies", "study_id"),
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
    owner("studies", "study_id"),
    Column("round", Integer, nullable=False),  # Or TAKEN, where results are taken one by one.
    Column("generation", Integer, nullable=False),
    Column("kind", Text, nullable=False),
    # waiting, running, done, failed (with its study), stopped (alone) or missed (called off)
    Column("state", Text, nullable=False),
    _counter("start_env_steps"),
    _counter("target_env_steps"),
    zero("steps", BigInteger),  # The difference, so that an index can add them up.
    Column("task", JSON, nullable=False),
    Column("inputs", JSON),  # The blobs that its task names.
    Column("frozen", Text),  # The digest of its row in `frozen_settings`.
    Column("finder", Text),  # Whose discoveries a scout or verify unit handles.
    Column("manifest", JSON),
    zero("shared", Boolean),  # Whether a host that is not trusted may run it.
    zero("copy_at", Float),  # While it runs: from when an idle host may run it too.
    Column("shunned", JSON),  # Hosts and accounts that have failed it, and until when they wait.
    Column("done_by", Integer),  # The attempt whose result it took.
    Column("claimed_by", Integer),  # The attempt whose claims a verify unit replays.
    Index("units_by_round", "study_id", "round", "state", "kind", "shared", "steps"),
    Index("units_to_lease", "study_id", "state", "shared", "copy_at"),
    sqlite_autoincrement=True,
)

# The study as it stood when a unit was made. Most of its units share one row.
frozen_settings = Table(
    "frozen_settings",
    metadata,
    owner("studies", "study_id"),
    Column("digest", Text, nullable=False),
    Column("document", Text, nullable=False),  # JSON
    PrimaryKeyConstraint("study_id", "digest"),
)

attempts = Table(
    "attempts",
    metadata,
    Column("id", Integer, primary_key=True),
    owner("units", "unit_id"),
    Column("host", Text, nullable=False),
    Column("slot", Integer, nullable=False),
    Column("state", Text, nullable=False),  # running, done, interrupted or failed
    Column("started_at", Float, nullable=False),
    Column("ended_at", Float),
    _counter("env_steps"),
    Column("blame", Text),
    Column("cause", Text),
    Column("message", Text),
    Column("host_id", Integer),
    zero("target_env_steps", BigInteger),
    Column("expected_seconds", Float),
    # While it runs, when its lease ends; after that, until when a late result is taken.
    Column("deadline", Float),
    Column("heard_at", Float),
    zero("memory", BigInteger),
    zero("disk", BigInteger),
    zero("credit", Float),
    Index("attempts_by_unit", "unit_id"),
    Index("attempts_by_deadline", "state", "deadline"),
    Index("attempts_by_host", "host_id", "state"),
    Index("attempts_that_failed", "state", sqlite_where=text("state = 'failed'")),
    sqlite_autoincrement=True,
)

# Apart from `attempts`, whose rows are read on every call.
evidence = Table(
    "evidence",
    metadata,
    owner("attempts", "attempt_id", primary_key=True),
    Column("record", JSON, nullable=False),
)

accounts = Table(
    "accounts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False, unique=True),  # The operator's. It never changes.
    Column("created_at", Float, nullable=False),
    zero("strikes", Float),
    zero("barred_until", Float),  # A quarantine ends; a ban does not.
    Column("reason", Text),
    Column("login", Text),  # A keyed hash of the e-mail address that a volunteer signed up with.
    Column("wishes", JSON),
    Column("public_name", Text),  # Once its owner has confirmed one.
    Column("address", Text),  # Encrypted. Unknown for an older account, until it signs in.
    Column("salt", Text),  # New with each password.
    Column("password", Text),  # The digest of the token that the password gives, if known.
    Column("cpid", Text, default=lambda: secrets.token_hex(16)),  # BOINC's internal one.
    zero("exported", Boolean),  # Whether its owner consents to the statistics export.
    zero("shows_hosts", Boolean),  # Whether that may say which hosts are its own.
    Column("team_id", Integer),
    Column("joined_with", JSON),  # Its credit when it joined, which is not the team's.
    Column("audits", JSON),  # By kind of unit: those passed in a row, and the last one's attempt.
    Index("accounts_by_login", "login", unique=True),
)

tokens = Table(
    "tokens",
    metadata,
    Column("digest", Text, primary_key=True),
    owner("accounts", "account_id"),
    Column("weak_digest", Text),  # Of its weak key, once that has been shown.
    Index("tokens_by_weak_digest", "weak_digest"),
)

hosts = Table(
    "hosts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("account_id", Integer, ForeignKey("accounts.id")),  # None for a trusted host.
    Column("identity", Text, nullable=False),
    Column("profile", Text, nullable=False),  # JSON
    Column("seen_at", Float, nullable=False),
    zero("banned", Boolean),
    zero("failures_in_a_row", Integer),
    zero("rests_until", Float),
    zero("done", Integer),
    zero("failed", Integer),
    zero("credit", Float),
    zero("recent_credit", Float),  # For a day, as of `credited_at`.
    zero("credited_at", Float),
    Column("differs", Text),  # JSON: the studies whose environment behaves otherwise there.
    zero("created_at", Float),
    # For how long after `seen_at` it counts as online.
    Column("online_seconds", Float, nullable=False, server_default="660"),
    UniqueConstraint("identity", "account_id"),
    Index("hosts_by_account", "account_id"),
)

speeds = Table(
    "speeds",
    metadata,
    owner("studies", "study_id"),
    owner("hosts", "host_id"),
    Column("kind", Text, nullable=False),
    Column("steps_per_second", Float, nullable=False),
    PrimaryKeyConstraint("host_id", "study_id", "kind"),
)

# Until when each account counts as wanting a learner's place.
demands = Table(
    "demands",
    metadata,
    owner("studies", "study_id"),
    owner("accounts", "account_id"),
    Column("until", Float, nullable=False),
    PrimaryKeyConstraint("study_id", "account_id"),
)

boinc_hosts = Table(
    "boinc_hosts",
    metadata,
    owner("hosts", "host_id", primary_key=True),
    Column("cpid", Text, nullable=False),
    Column("sequence", BigInteger, nullable=False),  # Of its last request.
    Column("apps", JSON),  # The versions that it has been sent.
    Column("hardware", JSON),  # Under the names that the statistics export uses.
)

apps = Table(
    "apps",
    metadata,
    Column("version", Integer, primary_key=True),
    zero("withdrawn", Boolean),
    Column("build", JSON, nullable=False),
)

# Who found the discoveries in an agent's `corpus`. It outlasts both them and their file.
corpus_finders = Table(
    "corpus_finders",
    metadata,
    owner("studies", "study_id"),
    Column("corpus", Text, nullable=False),
    Column("discoveries", Integer, nullable=False),
    Column("finders", JSON, nullable=False),
    PrimaryKeyConstraint("study_id", "corpus"),
)

# A design study's problems, each with its best discovery.
design_problems = Table(
    "design_problems",
    metadata,
    owner("studies", "study_id"),
    Column("seed", BigInteger, nullable=False),
    Column("name", Text),
    zero("solved", Boolean),
    Column("discovery_id", Integer),
    Column("record_id", Integer),
    Column("drawing", LargeBinary),  # zlib, of SVG.
    zero("steps", BigInteger),  # That units have been given for it.
    PrimaryKeyConstraint("study_id", "seed"),
)

# Each discovery that was its problem's best when it was replayed.
design_records = Table(
    "design_records",
    metadata,
    Column("id", Integer, primary_key=True),
    owner("studies", "study_id"),
    Column("seed", BigInteger, nullable=False),
    Column("total", Float, nullable=False),
    Column("solved", Boolean, nullable=False),
    Column("solution", Text),
    Column("finder", Text),
    Column("attempt_id", Integer),
    Column("generation", Integer, nullable=False),
    Column("env_steps", BigInteger, nullable=False),
    Column("seconds", Float, nullable=False),
    Index("design_records_by_problem", "study_id", "seed"),
)

# What a design study has learned of which edits pay.
design_models = Table(
    "design_models",
    metadata,
    owner("studies", "study_id", primary_key=True),
    Column("arrays", LargeBinary, nullable=False),
)

teams = Table(
    "teams",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("folded_name", Text, nullable=False, unique=True),  # Names differ in more than case.
    Column("description", Text, nullable=False),
    Column("url", Text, nullable=False),
    Column("is_open", Boolean, nullable=False),
    Column("founder_id", Integer),
    Column("created_at", Float, nullable=False),
    zero("credit", Float),  # These three are what its former members earned for it.
    zero("recent_credit", Float),
    zero("credited_at", Float),
    sqlite_autoincrement=True,
)

# A browser that is signed in. It ends with the token that began it.
sessions = Table(
    "sessions",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("token", Text, ForeignKey("tokens.digest", ondelete="CASCADE"), nullable=False),
    Column("expires_at", Float, nullable=False),
    Index("sessions_by_token", "token"),
)

# Accounts and hosts that statistics sites should drop. Their ids are never used again.
deletions = Table(
    "deletions",
    metadata,
    Column("kind", Text, primary_key=True),  # accounts or hosts
    Column("id", Integer, primary_key=True),
    Column("cpid", Text),  # If it was exported.
    Column("deleted_at", Float, nullable=False),
)

# The bans and quarantines of deleted accounts and hosts, until those come back.
bans = Table(
    "bans",
    metadata,
    Column("digest", Text, primary_key=True),  # Of an account's login, or a host's identity.
    Column("barred_until", Float, nullable=False),
    Column("reason", Text),
)

news = Table(
    "news",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("title", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("created_at", Float, nullable=False),
    sqlite_autoincrement=True,
)

# Secrets of the workspace, which go with its backups.
salts = Table(
    "salts",
    metadata,
    Column("purpose", Text, primary_key=True),
    Column("value", Text, nullable=False),
)
