"""Import what a study names, from the folders that the study remembers."""

import importlib
import sys
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, chdir, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

from kinlore.base.errors import InputError, KinloreError, WorkError, suggestion
from kinlore.base.files import PACKAGE_ROOT
from kinlore.config.environment import Source
from kinlore.config.settings import Settings


def split_name(name: str) -> tuple[str, str]:
    """Split `module:attribute` or `module.attribute`."""
    module, _, attribute = name.rpartition(":" if ":" in name else ".")
    return module, attribute


def named_modules(settings: Settings, source: Source) -> list[str]:
    """Return every module that the study imports by name."""
    names = [name for wrapper in settings.wrappers for name in wrapper]
    names += [settings.env] if ":" in settings.env else []
    names += [source.registration.entry_point] if source.registration else []
    names += filter(None, [settings.learner.network.encoder, settings.corpus.cell_function])
    return list(dict.fromkeys(split_name(name)[0] for name in names))


def import_module(name: str, source: Source) -> ModuleType:
    if not all(word.isidentifier() for word in name.split(".")) or name.endswith(".py"):
        raise InputError(
            f"'{name}' is not a module's name. For the file my_env.py in the current folder, "
            "write my_env:Name."
        )
    for folder in source.folders:
        if folder not in sys.path:
            sys.path.insert(0, folder)
            importlib.invalidate_caches()
    with user_code(f"Importing {name}"), in_its_folder(source):
        try:
            return importlib.import_module(name)
        except ModuleNotFoundError as error:
            if not f"{name}.".startswith(f"{error.name}."):
                raise
    folders = [Path.cwd(), *map(Path, source.folders)]
    nearby = [file.stem for folder in folders for file in folder.glob("*.py")]
    raise InputError(
        f"There is no module '{name}' in {' or '.join(dict.fromkeys(map(str, folders)))}, "
        f"or among the installed packages.{suggestion(name, nearby)}"
    )


def import_callable(name: str, source: Source) -> Any:
    module_name, attribute = split_name(name)
    if not module_name:
        raise InputError(f"'{name}' does not say which module it is in. Write module:{name}.")
    module = import_module(module_name, source)
    found = getattr(module, attribute, None)
    if not callable(found):
        raise InputError(
            f"The module '{module_name}' has no class or function '{attribute}'."
            f"{suggestion(attribute, dir(module))}"
        )
    return found


def user_failure(doing: str, error: BaseException) -> WorkError:
    """Blame the user's code, with its traceback and without kinlore's frames."""
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame
        for frame in report.stack
        if not frame.filename.startswith((str(PACKAGE_ROOT), "<frozen"))
        and Path(frame.filename).name != "contextlib.py"
    ]
    return WorkError(
        f"{doing} raised an error:\n\n{''.join(report.format()).rstrip()}", "env_error"
    )


@contextmanager
def user_code(doing: str) -> Iterator[None]:
    from gymnasium.error import DependencyNotInstalled  # `status` imports this module too.

    try:
        yield
    except KinloreError:
        raise
    except DependencyNotInstalled as error:
        raise InputError(f"{doing} needs another package: {error}") from None
    except (Exception, SystemExit) as error:
        raise user_failure(doing, error) from error


def in_its_folder(source: Source) -> AbstractContextManager[None]:
    """Relative paths start from the study's folder, unless that is not on this computer."""
    here = source.cwd is None or not Path(source.cwd).is_dir()
    return nullcontext() if here else chdir(source.cwd or "")
