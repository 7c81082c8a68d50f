"""Make a workspace a BOINC project: its key, and its apps."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey

from kinlore.api import app_build, app_kernels, signing
from kinlore.api.app_build import Bundle
from kinlore.api.app_contents import Modules
from kinlore.api.freezing import freeze_launcher, freeze_worker, imported_by
from kinlore.api.locate import folder_with
from kinlore.api.volunteer import find_modules
from kinlore.base.errors import InputError
from kinlore.base.files import write_atomically
from kinlore.base.outputs import check_output
from kinlore.coordinator.reports.app_advice import app_advice, needs_torch, unfinished_studies
from kinlore.coordinator.store import app_store
from kinlore.coordinator.store.app_store import ROLES, App, BoincFolder
from kinlore.coordinator.store.workspace import Workspace
from kinlore.envs.imports import named_modules
from kinlore.units.allowlist import why_not_allowed


def keygen(path: Path, key_file: Path | None) -> Path:
    folder = BoincFolder(path)
    key_file = key_file or folder.private_key
    for file in (key_file, folder.public_key):
        if file.exists():
            raise InputError(
                f"{file} exists, and a key is never replaced: clients keep the first that they "
                "get, and would refuse every app signed with another."
            )
    if key_file.resolve() != folder.private_key.resolve():
        check_output(key_file, "key")
    with Workspace(path, create=True) as workspace:
        workspace.refuse_if_read_only()
        folder.path.mkdir(exist_ok=True)
        public = signing.public_text(signing.create_key(key_file))
        write_atomically(folder.public_key, public.encode())
    return key_file


def bundle(
    path: Path, key_file: Path | None, include: Sequence[str], output: Path | None,
    say: Callable[[str], None], pytorch: bool | None = None,
) -> list[App]:  # fmt: skip
    """Build the small app and, if it is needed or `pytorch` says so, the one with PyTorch.

    With `output`, write only the larger there, signed if there is a key. Otherwise register both.
    """
    own = BoincFolder(path).private_key
    key = _private_key(path, key_file) if key_file or own.exists() or not output else None
    if key and not output:
        _check_is_the_projects(path, signing.public_text(key))
    if output:
        check_output(output, "app", besides=[key_file or own])
    app_build.this_platform()
    modules, is_needed = _needs_of_studies(path)
    modules |= find_modules(include, "--include")
    # If PyTorch itself is named, any of the modules may import it inside a function.
    light = {n: f for n, f in modules.items() if "torch" not in {*modules, *imported_by({n: f})}}
    if pytorch is None:
        pytorch = is_needed or light != modules
    plans: dict[bool, Modules] = {False: light} if not (pytorch and output) else {}
    plans |= {True: modules} if pytorch else {}
    if held := plans[pytorch]:
        say(f"The app will hold your code, which volunteers can read: {', '.join(held)}.")
    if left_out := modules.keys() - held.keys():
        say(f"These need PyTorch, and are left out: {', '.join(sorted(left_out))}.")
    with tempfile.TemporaryDirectory(prefix="kinlore-") as scratch:
        built = [_signed(each, key) if key else each for each in _freeze(Path(scratch), plans, say)]
        if "ViennaRNA" in built[0].build.packages:
            say("The app holds ViennaRNA, whose licence asks for credit and forbids any fee.")
        if output is None:
            return [_register(path, each) for each in built]
        app_build.write_bundle(built[0], output)
    return []


def _freeze(
    scratch: Path, plans: dict[bool, Modules], say: Callable[[str], None]
) -> Iterator[Bundle]:
    """`plans` are the modules of each app, by whether it has PyTorch."""
    with ThreadPoolExecutor(1) as pool:
        kernels = pool.submit(app_kernels.compile_all).result
        launcher = pool.submit(freeze_launcher, scratch / "launcher")
        for torch, modules in plans.items():
            say(f"Freezing the app {'with' if torch else 'without'} PyTorch. This takes minutes.")
            folder = scratch / str(int(torch))
            archive, versions = freeze_worker(folder, modules, kernels, torch=torch)
            yield app_build.describe(launcher.result(), archive, versions, modules)


def add(path: Path, file: Path, key_file: Path | None) -> App:
    """An app that is not signed yet is signed here."""
    with tempfile.TemporaryDirectory(prefix="kinlore-") as scratch:
        built = app_build.read_bundle(file, Path(scratch))
        if key_file or not built.public_key:
            built = _signed(built, _private_key(path, key_file))
        return _register(path, built)


def withdraw(path: Path, version: int) -> App:
    with Workspace(path) as workspace:
        with workspace.database.writing() as connection:
            app = app_store.withdraw(connection, version)
            unused = set(map(app.file_name, ROLES)) - app_store.files_in_use(connection)
        for name in unused:
            (BoincFolder(path).apps / name).unlink(missing_ok=True)
    return app


def list_apps(path: Path) -> list[tuple[App, bool]]:
    """Return each with whether it is the one that is sent."""
    with Workspace(path) as workspace, workspace.database.reading() as connection:
        sent = app_store.current(connection).values()
        return [(app, app in sent) for app in app_store.every(connection)]


def advice(path: Path) -> list[str]:
    with Workspace(path) as workspace:
        return app_advice(workspace)


def _private_key(path: Path, given: Path | None) -> RSAPrivateKey:
    folder = BoincFolder(path)
    if given or folder.private_key.exists():
        return signing.read_key(given or folder.private_key)
    advice = "Name it with --key" if folder.public_key.exists() else "Run 'kinlore boinc keygen'"
    raise InputError(f"There is no private key in {folder.path} to sign with. {advice}.")


def _signed(built: Bundle, key: RSAPrivateKey) -> Bundle:
    files = {role: getattr(built.build, role) for role in ROLES}
    signed = {
        r: f.model_copy(update={"signature": signing.sign(key, f.md5)}) for r, f in files.items()
    }
    return built._replace(
        build=built.build.model_copy(update=signed), public_key=signing.public_text(key)
    )


def _check_is_the_projects(path: Path, public: str) -> None:
    known = BoincFolder(path).public_key
    if known.exists() and known.read_text() != public:
        raise InputError(f"That key is not the one in {known}, so clients would refuse the app.")


def _register(path: Path, built: Bundle) -> App:
    folder, public = BoincFolder(path), built.public_key or ""
    _check_is_the_projects(path, public)
    for file in (built.build.launcher, built.build.archive):
        if not signing.is_signed(public, file.md5, file.signature or ""):
            raise InputError("The app's signature is wrong: it was changed after it was signed.")
    with Workspace(path, create=True) as workspace:
        workspace.refuse_if_read_only()
        folder.apps.mkdir(parents=True, exist_ok=True)
        if not folder.public_key.exists():  # The private key was made elsewhere, and stays there.
            write_atomically(folder.public_key, public.encode())
        # Copied first, so that a running server does not wait for it.
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.apps) as staging:
            for role in ROLES:
                shutil.copyfile(getattr(built, role), Path(staging, role))
            with workspace.database.writing() as connection:
                app = app_store.add(connection, built.build)
                for role in ROLES:
                    Path(staging, role).replace(folder.apps / app.file_name(role))
    return app


def _needs_of_studies(path: Path) -> tuple[dict[str, str | None], bool]:
    """Return the unfinished studies' own modules, and whether any study needs PyTorch."""
    if not Workspace.exists(path):
        return {}, False
    with Workspace(path) as workspace, workspace.database.reading() as connection:
        studies = unfinished_studies(workspace, connection)
        recipes, torch = [study.recipe for study in studies], any(map(needs_torch, studies))
    modules = {
        module: folder_with(module, recipe.source.folders)
        for recipe in recipes
        if why_not_allowed(recipe.settings, recipe.source, ())
        for module in named_modules(recipe.settings, recipe.source)
    }
    return modules, torch
