"""Say why an id is not known: a slip of the hand, or a package that is not loaded."""

import contextlib
import importlib.metadata
import re
import sys

import gymnasium

from kinlore.base.errors import brief, nearest, suggestion
from kinlore.config.presets import PRESETS

_SLIP = 0.84  # An id that is any less alike is another environment's.


def explain_unknown(name: str, module: str) -> str:
    versions = [spec for spec in gymnasium.registry.values() if spec.id.startswith(f"{name}-v")]
    if versions:
        newest = max(versions, key=lambda spec: spec.version or 0)
        return f"The id {brief(name)} lacks its version. Did you mean '{newest.id}'?"
    meant = _slip_for(name)
    if module:
        own = [key for key, value in vars(sys.modules[module]).items() if callable(value)]
        advice = f" Did you mean '{meant}'?" if meant else suggestion(name, own)
        if not meant and _is_id(name):
            advice = f" {_if_by_a_call(name)}"
        return f"The module '{module}' neither registers nor defines {brief(name)}.{advice}"
    unknown = f"Unknown preset or environment {brief(name)}."
    if meant or not _is_id(name):
        advice = f" Did you mean '{meant}'?" if meant else suggestion(name, PRESETS)
        return f"{unknown}{advice} If a module registers it, write module:Id."
    if package := _package_naming(name):
        advice = (
            f"The installed package {package} may, once it is imported: write {package}:{name}."
        )
    else:
        advice = f"Install the package that does, and write its module first: module:{name}."
    return f"{unknown} No loaded package registers it. {advice} {_if_by_a_call(name)}"


def _is_id(name: str) -> bool:
    return len(name) < 100 and re.fullmatch(r"[\w-]+/[\w.-]+|[\w.-]+-v\d+", name) is not None


def _if_by_a_call(name: str) -> str:
    return (
        "If a function of the package must be called to register it, call that in a file such as "
        f"my_env.py, and write my_env:{name}."
    )


def _slip_for(name: str) -> str | None:
    known = [*gymnasium.registry, *PRESETS]
    if namespace := name.rpartition("/")[0]:
        meant = nearest(namespace, {each.rpartition("/")[0] for each in known}, cutoff=0.75)
        known = [each for each in known if each.startswith(f"{meant}/")]
    return nearest(name, known, _SLIP if _is_id(name) else 0.7)


def _package_naming(name: str) -> str | None:
    """Read the first files of the packages that build on Gymnasium. None of them is imported."""
    first_word = re.compile(rf"""["']{re.escape(re.split("[-/]", name)[0])}\b""")
    for package in importlib.metadata.distributions():
        if package.name == "kinlore" or not any(
            re.match(r"gym(nasium)?(?![\w-])", n) for n in package.requires or ()
        ):
            continue
        for file in package.files or ():
            if file.suffix == ".py" and len(file.parts) <= 3 and file.parts[0] not in sys.modules:
                with contextlib.suppress(OSError, ValueError):
                    if "register(" in (text := file.read_text()) and first_word.search(text):
                        return file.parts[0].removesuffix(".py")
    return None
