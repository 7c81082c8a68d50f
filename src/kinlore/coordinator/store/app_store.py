"""The BOINC apps of a workspace, and the folder that holds them and their key."""

from pathlib import Path

from pydantic import Field
from sqlalchemy import Connection, func, select

from kinlore.base.errors import InputError
from kinlore.config.record import Record
from kinlore.coordinator.store.schema import apps
from kinlore.units.allowlist import why_not_allowed
from kinlore.units.conf import UNIT_FORMAT, UnitConf
from kinlore.units.protocol import Amount, Label

APP_FORMAT = 2
ROLES = ("launcher", "archive")
# The plan classes. The small app has no PyTorch.
SMALL, LARGE, CUDA = "small", "", "cuda"


class AppFile(Record):
    md5: str = Field(pattern="^[0-9a-f]{32}$")
    size: Amount
    signature: str | None = Field(None, pattern=r"^([0-9a-f]{64}\n){4}\.\n$")


class Build(Record):
    """An app for one platform and plan class, and what it asks of a host."""

    format: int = APP_FORMAT
    unit_format: int = UNIT_FORMAT
    platform: str = Field(pattern=r"^[a-z0-9_-]{1,60}$")
    plan_class: str = Field(LARGE, pattern=f"^({SMALL}|{LARGE}|{CUDA})$")
    launcher: AppFile
    archive: AppFile
    unpacked_bytes: Amount
    packages: dict[Label, Label] = Field(max_length=32)
    modules: tuple[Label, ...] = Field((), max_length=100)
    glibc: tuple[int, int] | None = None
    cpu_features: tuple[Label, ...] = ()
    cuda: float = 0.0  # The oldest driver's version of it.
    capabilities: tuple[float, float] = (0.0, 0.0)  # Only apps of format 1 state them.
    architectures: tuple[Label, ...] = Field((), max_length=64)  # Such as sm_86 or compute_120.

    @property
    def disk(self) -> int:
        return self.launcher.size + self.archive.size + self.unpacked_bytes

    @property
    def uses_gpu(self) -> bool:
        return self.plan_class == CUDA

    @property
    def variant(self) -> str:
        return {SMALL: "small", LARGE: "with PyTorch", CUDA: "NVIDIA GPU"}[self.plan_class]

    @property
    def is_outdated(self) -> bool:
        """It cannot read this server's units."""
        return self.unit_format < UNIT_FORMAT

    def can_replace(self, other: "Build", conf: UnitConf) -> bool:
        """Say whether it can run a unit that the other can."""
        needed = {conf.facts.version.partition(" ")[0]}
        needed |= {"torch"} if conf.task.uses_torch(conf.settings, conf.facts) else set()
        lacking = needed & (other.packages.keys() - self.packages.keys())
        return not (lacking or why_not_allowed(conf.settings, conf.source, self.modules))


class App(Record):
    version: int
    withdrawn: bool
    build: Build

    def file_name(self, role: str) -> str:
        """The client keeps a file by its name, so the name changes with the contents."""
        file: AppFile = getattr(self.build, role)
        ending = ".zip" if role == "archive" else ".exe" * self.build.platform.startswith("windows")
        return f"kinlore_{role}_{file.md5[:16]}{ending}"


class BoincFolder:
    def __init__(self, workspace: Path) -> None:
        self.path = workspace / "boinc"
        self.private_key = self.path / "private-key.pem"
        self.public_key = self.path / "public-key.txt"
        self.apps, self.tasks = self.path / "apps", self.path / "tasks"


def add(connection: Connection, build: Build) -> App:
    version = (connection.scalar(select(func.max(apps.c.version))) or 0) + 1
    connection.execute(apps.insert().values(version=version, build=build.plain()))
    return App(version=version, withdrawn=False, build=build)


def withdraw(connection: Connection, version: int) -> App:
    """The app before it comes back under a new number, since a client keeps only its highest."""
    known, sent = every(connection), current(connection).values()
    if (app := next((app for app in known if app.version == version), None)) is None:
        raise InputError(f"There is no app version {version}. 'kinlore boinc list' has them.")
    alike = [other.version for other in known if other.build == app.build]
    connection.execute(apps.update().where(apps.c.version.in_(alike)).values(withdrawn=True))
    earlier = current(connection).get((app.build.platform, app.build.plan_class))
    if earlier and earlier not in sent:
        add(connection, earlier.build)
    return app.model_copy(update={"withdrawn": True})


def files_in_use(connection: Connection) -> set[str]:
    kept = [app for app in every(connection) if not app.withdrawn]
    return {app.file_name(role) for app in kept for role in ROLES}


def every(connection: Connection) -> list[App]:
    rows = connection.execute(select(apps).order_by(apps.c.version)).mappings()
    return [App.model_validate(dict(row)) for row in rows]


def current(connection: Connection) -> dict[tuple[str, str], App]:
    """Return the newest for each platform and plan class that can read this server's units."""
    usable = [app for app in every(connection) if not (app.withdrawn or app.build.is_outdated)]
    newest = {(app.build.platform, app.build.plan_class): app for app in usable}
    for (platform, plan_class), small in list(newest.items()):
        large = newest.get((platform, LARGE))
        # A host is offered whatever the large one can run, so that must be all.
        if plan_class == SMALL and large and _contents(small) - _contents(large):
            del newest[platform, LARGE if large.version < small.version else SMALL]
    return newest


def _contents(app: App) -> set[str]:
    return {*app.build.packages, *app.build.modules}
