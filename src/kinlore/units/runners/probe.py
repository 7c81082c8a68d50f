"""A first look at the user's environment and encoder, taken in a slot before a study exists."""

import base64
import time
from typing import Any, Self

from kinlore.base.errors import InputError, WorkError
from kinlore.base.files import content_hash
from kinlore.config.environment import EnvFacts, Source, Trial
from kinlore.config.record import Record
from kinlore.config.settings import Settings
from kinlore.corpus.discovery import Discovery, unpack_discoveries
from kinlore.corpus.explore.opening import check_cell_function
from kinlore.corpus.replay import replay_in_place
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.describe import describe, refuse_shared_instance
from kinlore.envs.fingerprint import (
    fingerprint_files,
    note_opened_files,
    own_modules,
    take_fingerprint,
)
from kinlore.envs.imports import in_its_folder, user_code
from kinlore.envs.make import make_env
from kinlore.envs.registry import open_real
from kinlore.envs.trial import take_trial
from kinlore.units.allowlist import why_not_allowed
from kinlore.units.control import Control
from kinlore.units.runners import doctor
from kinlore.units.runners.copy_check import twin_matches

_REPLAYED_AT_ONCE = 2


class Probe(Record):
    facts: EnvFacts
    code: dict[str, str]  # The hash of each of the user's modules that was imported.

    def having(self, trial: Trial | None) -> Self:
        return self.model_copy(update={"facts": self.facts.model_copy(update={"trial": trial})})


def answer(job: dict[str, Any], control: Control) -> Any:
    """Do what `worker.standalone` asks of a slot, other than a unit."""
    if job["call"] == "doctor":
        return doctor.answer(job, control)
    settings, source = Settings(**job["settings"]), Source(**job["source"])
    if source.folders or why_not_allowed(settings, source, ()):  # Stock ones read no user's file.
        note_opened_files()
    with in_its_folder(source):
        if job["call"] == "probe":
            return probe(settings, source, control).plain()
        facts = EnvFacts(**job["facts"])
        recipe = EnvRecipe(settings, source, facts, pulse=control.pulse)
        match job["call"]:
            case "fingerprint":
                return take_fingerprint(settings, source, facts, control.pulse).plain()
            case "trial":
                return take_trial(recipe).plain()
            case "baseline":
                from kinlore.units.runners.baseline import answer_baseline

                return answer_baseline(recipe, job)
            case "twin":
                return twin_matches(recipe)
            case "files":
                return fingerprint_files(settings, source, facts).plain()
            case "replays":
                episodes = unpack_discoveries(base64.b64decode(job["episodes"]))
                return replays(recipe, episodes, job["seconds"])
        check_device(recipe, control)
        return None


def probe(settings: Settings, source: Source, control: Control | None = None) -> Probe:
    env = make_env(settings, source)
    facts = describe(env)
    refuse_shared_instance(env, settings, source)
    if settings.wrappers:
        facts = facts.model_copy(update={"twin": False})
    with user_code("The environment's close()"):
        env.close()
    if settings.corpus.cell_function:
        check_cell_function(EnvRecipe(settings, source, facts))
    if settings.learner.network.encoder:
        with (control or Control()).loading():
            from kinlore.learn.networks.actor_critic import build_network

        try:
            build_network(EnvRecipe(settings, source, facts), seed=0)
        except WorkError as error:
            raise InputError(f"The encoder does not fit this environment. {error}") from None
    modules = own_modules(settings, source)
    code = {name: content_hash(path.read_bytes()) for name, path in modules.items()}
    return Probe(facts=facts, code=code)


def replays(recipe: EnvRecipe, episodes: list[Discovery], seconds: float) -> bool:
    """Whether the real environment repeats them, as far as there is time."""
    deadline = time.monotonic() + seconds
    with open_real(recipe, _REPLAYED_AT_ONCE) as env:
        while episodes and time.monotonic() < deadline:
            some, episodes = episodes[:_REPLAYED_AT_ONCE], episodes[_REPLAYED_AT_ONCE:]
            traces = replay_in_place(env, some)
            if any(trace.objection(each, env) for each, trace in zip(some, traces, strict=True)):
                return False
    return True


def check_device(recipe: EnvRecipe, control: Control) -> None:
    with control.loading():
        from kinlore.learn.device import choose

        try:
            choose(recipe, recipe.settings.population.group_size)
        except WorkError as error:
            raise InputError(str(error)) from None
