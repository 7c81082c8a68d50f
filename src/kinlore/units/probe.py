"""A first look at the user's environment and encoder, taken in a slot before a study exists."""

import sys
import sysconfig
from pathlib import Path

from kinlore.base.errors import InputError, WorkError
from kinlore.base.files import content_hash
from kinlore.config.environment import EnvFacts, Source
from kinlore.config.record import Record
from kinlore.config.settings import Settings
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.describe import describe
from kinlore.envs.imports import user_code
from kinlore.envs.make import make_env
from kinlore.units.control import Control


class Probe(Record):
    facts: EnvFacts
    code: dict[str, str]  # The hash of each of the user's modules that was imported.


def probe(settings: Settings, source: Source, control: Control | None = None) -> Probe:
    env = make_env(settings, source)
    facts = describe(env)
    if settings.wrappers:
        facts = facts.model_copy(update={"twin": False})
    with user_code("The environment's close()"):
        env.close()
    if settings.learner.network.encoder:
        with (control or Control()).loading():
            from kinlore.learn.network import build_network

        try:
            build_network(EnvRecipe(settings, source, facts), seed=0)
        except WorkError as error:
            raise InputError(f"The encoder does not fit this environment. {error}") from None
    return Probe(facts=facts, code=_hash_user_modules(source))


def check_device(recipe: EnvRecipe, control: Control) -> None:
    with control.loading():
        from kinlore.learn.device import choose

        try:
            choose(recipe, recipe.settings.population.group_size)
        except WorkError as error:
            raise InputError(str(error)) from None


def check_pytorch(on_gpu: bool) -> str | None:
    from kinlore.learn import device

    return device.try_first_gpu() if on_gpu else device.self_test(device.CPU)


def _hash_user_modules(source: Source) -> dict[str, str]:
    # A virtual environment, or kinlore itself, may lie inside the user's folder.
    libraries = [
        *map(sysconfig.get_path, ("stdlib", "purelib", "platlib")),
        str(Path(__file__).parent.parent),
    ]
    hashes = {}
    for name, module in sorted(sys.modules.items()):
        file = getattr(module, "__dict__", {}).get("__file__") or ""
        own = file.startswith(source.folders) and not file.startswith(tuple(libraries))
        if own and Path(file).is_file():
            hashes[name] = content_hash(Path(file).read_bytes())
    return hashes
