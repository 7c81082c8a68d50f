"""Before a unit runs: is this computer's copy of the environment the study's?"""

from collections.abc import Callable

from kinlore.base.errors import WorkError
from kinlore.base.seeds import stream
from kinlore.corpus.replay_check import check_replay
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.describe import describe
from kinlore.envs.fingerprint import differs_in_play, package_versions
from kinlore.envs.make import make_env
from kinlore.units.causes import ENV_DIFFERS
from kinlore.units.conf import UnitConf

_passed: set[tuple[str, bool]] = set()


def check_copy(conf: UnitConf, pulse: Callable[[], None]) -> None:
    if (expected := conf.fingerprint) is None:
        return
    key = expected.model_dump_json(), conf.replays
    # A module that was imported stays as it was, but each new copy may read its data again.
    is_imported = (key[0], False) in _passed or key in _passed
    edited = [
        n for n in expected.edited_files(conf.source) if not (is_imported and n[-3:] == ".py")
    ]
    if edited:
        raise _differs(conf, f"{', '.join(edited[:5])} is another version")
    if key in _passed:
        return
    installed = package_versions(tuple(expected.packages))
    others = [f"{name} {v}" for name, v in installed.items() if v != expected.packages[name]]
    made_with = f" with {', '.join(others)}" if others else ""
    may_differ = conf.replays and (others or not expected.is_from_here(conf.source))
    if may_differ and differs_in_play(expected, conf.settings, conf.source, conf.facts, pulse):
        raise _differs(conf, f"the same episodes play differently{made_with}")
    recipe = EnvRecipe(conf.settings, conf.source, conf.facts, pulse=pulse)
    if others and conf.facts.twin and not twin_matches(recipe):
        raise _differs(conf, f"kinlore's twin does not match it{made_with}")
    _passed.add(key)


def twin_matches(recipe: EnvRecipe) -> bool:
    with make_env(recipe.settings, recipe.source) as env:
        has_twin = describe(env).twin
    return has_twin and check_replay(recipe, stream("twin")).problem is None


def _differs(conf: UnitConf, how: str) -> WorkError:
    return WorkError(
        f"This computer's copy of {conf.settings.env} differs from the study's: {how}.", ENV_DIFFERS
    )
