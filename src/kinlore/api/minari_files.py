"""A corpus as a Minari data set. Only those on this computer are read, and none is downloaded."""

import inspect
import json
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.envs.registration import EnvSpec

from kinlore.base.errors import InputError, WorkError, brief
from kinlore.base.extras import require_extra
from kinlore.config import sharing
from kinlore.corpus.discovery import Discovery, same_return
from kinlore.corpus.jsonl import Line, read_discovery
from kinlore.envs import spaces
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.codec import to_env_actions
from kinlore.envs.imports import user_code
from kinlore.envs.make import Env
from kinlore.envs.standalone import as_recorded, make_standalone

_ID = re.compile(r"(\w[-\w]+/)*\w[-\w]*-v\d+")


def names_a_data_set(path: Path) -> bool:
    """Whether it is a folder, or an id that is no file's name."""
    is_id = _ID.fullmatch(path.as_posix()) is not None
    return os.path.isdir(path) or (is_id and not os.path.exists(path))  # noqa: PTH110, PTH112 (never raise)


def _folder_of(name: str) -> Path:
    from minari.storage.datasets_root_dir import get_dataset_path

    return get_dataset_path(name)


def write_data_set(name: str, recipe: EnvRecipe, discoveries: Sequence[Discovery]) -> Path:
    """Replay the discoveries for their observations. Return the data set's folder."""
    require_extra("minari", "Writing a Minari data set")
    import minari
    from minari.dataset.minari_storage import MinariStorage
    from minari.namespace import create_namespace, list_local_namespaces

    if not _ID.fullmatch(name):
        raise InputError(f"A Minari id is written like cartpole/found-v0, not {brief(name)}.")
    if not discoveries:
        raise InputError("The study has no discoveries, and a Minari data set cannot be empty.")
    try:
        if (folder := _folder_of(name)).exists():
            raise InputError(f"The data set {name} exists, in {folder}. Choose another version.")
        with (
            user_code(f"Replaying {recipe.settings.env}"),
            make_standalone(as_recorded(recipe)) as env,
            # It appears whole or not at all.
            tempfile.TemporaryDirectory(prefix=".", dir=_folder_of("")) as scratch,
        ):
            (partial := Path(scratch, "new")).mkdir()
            storage = MinariStorage.new(
                partial / "data", spaces.observation_space(recipe.facts.parts), env.action_space,
                _shared_spec(env, recipe), jpeg_encoding=False,
            )  # fmt: skip
            about = {"dataset_id": name, "minari_version": minari.__version__}
            storage.update_metadata(about | {"algorithm_name": "kinlore"})
            storage.update_episodes(_episode(env, recipe, each) for each in discoveries)
            if (namespace := name.rpartition("/")[0]) not in ("", *list_local_namespaces()):
                create_namespace(namespace)
            partial.rename(folder)
    except OSError as error:
        raise InputError(f"Cannot write the data set {name}: {error}.") from None
    return folder


def _shared_spec(env: Env, recipe: EnvRecipe) -> EnvSpec | None:
    """Return how to make the environment, unless that would be private or untrue."""
    settings, spec = recipe.settings, env.spec
    if spec is None or settings.wrappers or sharing.shared(settings, recipe.source).left_out:
        return None
    spec, made_by = replace(spec, additional_wrappers=()), spec.entry_point
    if inspect.isclass(made_by) and made_by.__qualname__.isidentifier():
        spec.entry_point = f"{made_by.__module__}:{made_by.__qualname__}"
    try:
        spec.to_json()
    except (TypeError, ValueError):
        return None
    return spec


def _episode(env: Env, recipe: EnvRecipe, discovery: Discovery) -> Any:
    from minari.data_collector import EpisodeBuffer

    parts, actions = recipe.facts.parts, to_env_actions(recipe.facts.action, discovery.actions)

    def copied(observation: Any) -> list[Any]:
        pairs = zip(parts, spaces.leaves_of(parts, observation), strict=True)
        return [str(leaf) if part.kind == "text" else np.array(leaf) for part, leaf in pairs]

    seen, outcomes = [copied(env.reset(seed=discovery.seed)[0])], []
    for action in actions:
        observation, reward, terminated, truncated, _ = env.step(action)
        seen.append(copied(observation))
        outcomes.append((np.asarray(reward, float).item(), bool(terminated), bool(truncated)))
        if terminated or truncated:
            break
    rewards, terminations, truncations = map(list, zip(*outcomes, strict=True))
    repeats = same_return(discovery.total, sum(rewards), recipe.facts.action)
    if not repeats or len(rewards) < len(actions):
        raise WorkError(
            f"The discovery with seed {discovery.seed} no longer replays, so the environment has "
            "changed. No data set was written."
        )
    truncations[-1] |= not terminations[-1]  # A discovery may stop mid-episode.
    return EpisodeBuffer(
        seed=discovery.seed, observations=spaces.nest(parts, [*map(list, zip(*seen, strict=True))]),
        actions=np.array(actions), rewards=rewards, terminations=terminations,
        truncations=truncations, infos={},
    )  # fmt: skip


def read_data_set(path: Path, recipe: EnvRecipe) -> Iterator[Line]:
    """Yield each episode as a claim, under its number in the data set."""
    require_extra("minari", f"{path} is not a file. Reading it as a Minari data set")
    import minari

    folder = path if path.is_dir() else _folder_of(path.as_posix())
    data = folder / "data" if (folder / "data").is_dir() else folder
    if not (data / "metadata.json").is_file():
        raise InputError(f"{path} is not a file, and there is no Minari data set in {folder}.")
    try:
        about = json.loads((data / "metadata.json").read_bytes())
        # Minari would find them by making the environment, which runs the code that it names.
        if "observation_space" not in about or "action_space" not in about:
            raise ValueError("it does not record its spaces")
        env = json.loads(about.get("env_spec") or "{}").get("id", recipe.settings.env)
        episodes = minari.MinariDataset(data)
        notes = episodes.storage.get_episode_metadata(episodes.episode_indices)
        for episode, noted in zip(episodes.iterate_episodes(), notes, strict=True):
            yield Line(int(episode.id), _claim(env, episode, noted, recipe))
    except (OSError, ValueError, LookupError, TypeError, AssertionError, ImportError) as error:
        raise InputError(f"Cannot read the Minari data set {path}: {error!s:.300}") from None


def _claim(env: str, episode: Any, noted: dict[str, Any], recipe: EnvRecipe) -> Discovery | str:
    if noted.get("seed") is None:
        return "it has no seed, so it cannot be replayed"
    if set(noted.get("options") or ()) - {"minari_autoseed"}:
        return "it was reset with options, and a discovery starts from a seed alone"
    fields = {"env": env, "seed": noted["seed"], "actions": np.asarray(episode.actions).tolist()}
    try:
        return read_discovery(
            fields | {"return": float(np.sum(episode.rewards, dtype=float))}, recipe
        )
    except ValueError as error:
        return str(error)
