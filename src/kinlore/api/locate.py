"""Work out where the user's code is, so that other processes can import it."""

import contextlib
import importlib.machinery
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import gymnasium
from sqlalchemy import select

from kinlore.base.errors import InputError
from kinlore.config.design import RNA_DESIGN
from kinlore.config.environment import Registration, Source
from kinlore.config.fingerprint import find_file
from kinlore.config.settings import Settings
from kinlore.config.values import encode
from kinlore.coordinator.store.schema import studies
from kinlore.coordinator.store.workspace import Workspace
from kinlore.envs.fingerprint import is_library
from kinlore.envs.imports import named_modules, split_name
from kinlore.envs.make import VECTOR_ONLY
from kinlore.units.allowlist import is_built_in

_LOADERS: Any = [
    (importlib.machinery.SourceFileLoader, importlib.machinery.SOURCE_SUFFIXES),
    (importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES),
]


def locate(settings: Settings, study_folder: Path | None, workspace: Path | None) -> Source:
    registration = _registration(settings.env)
    modules = named_modules(settings, Source(registration=registration))
    if "__main__" in modules:
        raise InputError(
            "Only __main__ (this script or notebook) defines the environment, a wrapper or the "
            "encoder, and kinlore's other processes cannot import that. Move the code to a file "
            "such as my_env.py, register the environment there, and train 'my_env:MyEnv-v0'."
        )
    nearby = [str(folder) for folder in (study_folder, Path.cwd()) if folder]
    importable = [str(Path(entry).resolve()) for entry in sys.path]
    earlier = _earlier_sources(settings, workspace)
    remembered = [folder for source, _ in earlier for folder in source.folders]
    folders, is_remembered = [], False
    for module in modules:
        if not (folder := folder_with(module, [*nearby, *importable])):
            folder = folder_with(module, remembered)
            is_remembered |= folder is not None
        if folder and not is_library(Path(folder)):
            folders.append(folder)
    found = Source(folders=tuple(dict.fromkeys(folders)), registration=registration)
    if not is_built_in(settings, found) or folders or settings.wrappers:
        found = found.model_copy(update={"cwd": str(Path.cwd())})
    for source, files in earlier:
        if source.cwd and source.folders == found.folders:
            # A command that is repeated from elsewhere means the data that it had.
            is_missed = any(find_file(n, source) and not find_file(n, found) for n in files)
            return (
                found.model_copy(update={"cwd": source.cwd})
                if is_remembered or is_missed
                else found
            )
    return found


def folder_with(module: str, folders: Iterable[str]) -> str | None:
    package, _, rest = module.partition(".")
    for folder in folders:
        spec = importlib.machinery.FileFinder(folder, *_LOADERS).find_spec(package)
        # Any folder passes for a namespace package, so one counts only if the module is in it.
        if spec and (spec.loader or (rest and folder_with(rest, [str(Path(folder, package))]))):
            return folder
    return None


def _earlier_sources(settings: Settings, path: Path | None) -> list[tuple[Source, list[str]]]:
    """Return where this environment's studies found it, and its files, the latest first."""
    if path is None or not Workspace.exists(path):
        return []
    with Workspace(path) as workspace, workspace.database.reading() as connection:
        query = select(studies.c.source, studies.c.fingerprint).where(
            studies.c.settings["env"].as_string() == settings.env
        )
        rows = connection.execute(query.order_by(studies.c.started_at.desc()))
        return [(Source(**source), list((known or {}).get("files", ()))) for source, known in rows]


def _registration(env: str) -> Registration | None:
    """Return how this process registered a bare id, for slots that do not know it."""
    spec = gymnasium.registry.get(env)
    if spec is None or env == RNA_DESIGN:
        return None
    entry_point: Any = spec.entry_point or spec.vector_entry_point
    if not isinstance(entry_point, str):
        name = getattr(entry_point, "__qualname__", "<unnamed>")
        entry_point = f"{getattr(entry_point, '__module__', '')}:{name}"
    module, name = split_name(entry_point)
    is_stock = module.partition(".")[0] in ("gymnasium", "minigrid")
    if name.isidentifier() and not spec.additional_wrappers:
        with contextlib.suppress(*[InputError] * is_stock):
            kwargs = {k: encode(v, f"The argument {k} of {env}") for k, v in spec.kwargs.items()}
            kwargs |= {} if spec.entry_point else {"num_envs": VECTOR_ONLY}
            return Registration(
                entry_point=entry_point, kwargs=kwargs, max_episode_steps=spec.max_episode_steps
            )
    if is_stock:
        return None
    raise InputError(
        f"{env} is registered in __main__ or in another way that kinlore's other processes cannot "
        f"repeat. Put the register call in a file such as my_env.py, and train 'my_env:{env}'."
    )
