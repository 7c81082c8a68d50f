"""Take an environment's fingerprint: note the files that it reads, and play fixed episodes."""

import contextlib
import itertools
import json
import os
import platform
import random
import site
import sys
import sysconfig
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from kinlore.base.extras import installed_versions
from kinlore.base.files import PACKAGE_ROOT, content_hash
from kinlore.base.seeds import RANKING, consecutive_seeds, stream
from kinlore.base.tensors import Array
from kinlore.config.environment import EnvFacts, Source
from kinlore.config.fingerprint import SUMS, File, Fingerprint, find_file, read_file
from kinlore.config.settings import Settings
from kinlore.config.values import untagged
from kinlore.envs.actions import Actions
from kinlore.envs.backends.gymnasium_batch import current_mask
from kinlore.envs.codec import encode_text, mask_in, read_mask, to_env_action
from kinlore.envs.imports import named_modules
from kinlore.envs.make import Env, make_env

_STOCK = ("gymnasium", "minigrid", "ale_py", "kinlore")
_EARLY_STEPS = 16
# Many short episodes sample the starts, and a few long ones reach the endings.
_LENGTHS = (_EARLY_STEPS, 200, *[_EARLY_STEPS] * 14, 200, 200, 1000, 1000, 200, 200, 200, 200)
_STOCK_EPISODES = 2  # A package's version says the rest.
_SECONDS = 1.0
_MOST_FILES = 200
_SYSTEM_FOLDERS = ("/proc", "/sys", "/etc", "/usr/share", "/usr/lib")


_opened: dict[str, bool] = {}  # Whether each file was written.


@cache
def note_opened_files() -> None:
    """Note those that this process opens from now on. It cannot be turned off."""

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("open", "sqlite3.connect") and isinstance(arguments[0], str | os.PathLike):
            writes = event == "open" and bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))
            with contextlib.suppress(OSError):  # The current folder may be gone.
                path = os.path.abspath(arguments[0])  # noqa: PTH100 (it raises no further event)
                _opened[path] = _opened.get(path, False) or writes

    sys.addaudithook(note)


def take_fingerprint(
    settings: Settings, source: Source, facts: EnvFacts, pulse: Callable[[], None]
) -> Fingerprint:
    most = len(_LENGTHS) if _own_files(settings, source) else _STOCK_EPISODES
    steps = itertools.count()

    def counted() -> None:
        next(steps)
        pulse()

    first = play_fixed(settings, source, facts, counted, _LENGTHS[:most], _SECONDS)
    fingerprint = fingerprint_files(settings, source, facts).having(first)
    repeats = not differs_in_play(fingerprint, settings, source, facts, counted)
    return fingerprint.model_copy(update={"steps": next(steps), "sums": fingerprint.sums * repeats})


def differs_in_play(
    fingerprint: Fingerprint, settings: Settings, source: Source, facts: EnvFacts,
    pulse: Callable[[], None],
) -> bool:  # fmt: skip
    lengths = [
        length if np.isfinite(end).all() else _EARLY_STEPS
        for length, (_, end) in zip(_LENGTHS, fingerprint.episodes, strict=False)
    ]
    here = Fingerprint(processor=_processor())
    return bool(lengths) and fingerprint.plays_unlike(
        here.having(play_fixed(settings, source, facts, pulse, lengths))
    )


def fingerprint_files(settings: Settings, source: Source, facts: EnvFacts) -> Fingerprint:
    """Its data is found only if `note_opened_files` was called before it was made."""
    files: dict[str, File] = {}
    for path in _own_files(settings, source):
        with contextlib.suppress(OSError):
            files[_name(path, source)] = read_file(path)
    return Fingerprint(
        files=files,
        packages=package_versions(("gymnasium", facts.version.partition(" ")[0])),
        arguments=content_hash(json.dumps(_arguments(settings, source)).encode())[:16],
        processor=_processor(),
    )


def _arguments(settings: Settings, source: Source) -> list[Any]:
    registered = [source.registration.plain()] if source.registration else []
    return [settings.env_kwargs, settings.wrappers, *registered]


def _own_files(settings: Settings, source: Source) -> list[Path]:
    opened, arguments = dict(_opened), untagged(_arguments(settings, source))
    named = [text for text in _texts(arguments) if os.path.isfile(text)]  # noqa: PTH113
    written = {Path(path).resolve() for path, writes in opened.items() if writes}
    # Most are the bytecode of what was imported, and resolving a path is slow.
    data = [Path(path).resolve() for path in (*named, *opened) if not path.endswith(".pyc")]
    data = [path for path in dict.fromkeys(data) if path not in written and _is_data(path, source)]
    return [*own_modules(settings, source).values(), *data[:_MOST_FILES]]


def own_modules(settings: Settings, source: Source) -> dict[str, Path]:
    """Return the user's modules that are imported: in their folders, or installed and named."""
    named = {name.partition(".")[0] for name in named_modules(settings, source)} - set(_STOCK)
    modules = {}
    for name, module in sorted(sys.modules.items()):
        is_named = name.partition(".")[0] in named
        if is_named or source.folders:
            path = Path(getattr(module, "__dict__", {}).get("__file__") or "")
            nearby = any(map(path.is_relative_to, source.folders)) and not is_library(path)
            if (nearby or is_named) and path.is_file():
                modules[name] = path
    return modules


@cache
def package_versions(names: tuple[str, ...]) -> dict[str, str]:
    return installed_versions(names)


def play_fixed(
    settings: Settings, source: Source, facts: EnvFacts, pulse: Callable[[], None],
    lengths: list[int] | tuple[int, ...], seconds: float = np.inf,
) -> Array:  # fmt: skip
    """Sum up episodes of fixed seeds and actions. A slow environment plays fewer, and shorter."""
    seeds, episodes = consecutive_seeds(RANKING, len(_LENGTHS), "fingerprint"), []
    with _seeded_globals(0):
        env = make_env(Settings(env=settings.env, **settings.arguments), source)
    deadline = time.monotonic() + seconds
    for seed, length in zip(seeds, lengths, strict=False):
        episodes.append(marks := np.full((2, SUMS), np.nan))
        # A study reports a crash better, and mending one changes no episode that ended.
        with contextlib.suppress(Exception, SystemExit), _seeded_globals(seed):
            for step, (sums, ended) in enumerate(_play(env, facts, seed)):
                if step:
                    pulse()
                if step == _EARLY_STEPS or (ended and step < _EARLY_STEPS):
                    marks[0] = sums
                if ended or (step == length > _EARLY_STEPS):
                    marks[1] = sums
                if (
                    ended
                    or step == length
                    or (step >= _EARLY_STEPS and time.monotonic() > deadline)
                ):
                    break
        if time.monotonic() > deadline:
            break
    with contextlib.suppress(Exception):
        env.close()
    return np.array(episodes)


def _play(env: Env, facts: EnvFacts, seed: int) -> Iterator[tuple[Array, bool]]:
    actions, rng, sums = Actions(facts.action), stream(seed, "fingerprint"), np.zeros(SUMS)
    (observation, info), ended = env.reset(seed=seed), False
    while True:
        seen = np.arcsinh(_numbers(observation))  # A large value must not hide the others.
        sums[3:] += _signed_sums(seen * _weights(len(seen))) * (1 + rng.random())
        yield sums, ended
        mask = mask_in(facts, observation)
        mask = current_mask(env, info, facts) if mask is None else mask
        masks = None if mask is None else read_mask(facts.action, actions.choices, mask)[None]
        action = to_env_action(facts.action, actions.random(rng, 1, masks)[0])
        observation, reward, terminated, truncated, info = env.step(action)
        ended = bool(terminated or truncated)
        sums[0] += 1 + bool(terminated) / 2
        sums[1:3] += _signed_sums(np.arcsinh(_numbers(reward))) * (1 + rng.random())


def _numbers(value: Any) -> Array:
    if isinstance(value, dict | tuple):
        parts = [value[key] for key in sorted(value)] if isinstance(value, dict) else value
        return np.concatenate([np.zeros(0), *map(_numbers, parts)])
    return np.ravel(encode_text(value) if isinstance(value, str) else value).astype(float)


def _signed_sums(values: Array) -> Array:
    return np.array([np.maximum(values, 0).sum(), np.maximum(-values, 0).sum()])


@cache
def _weights(count: int) -> Array:
    return 1 + stream("fingerprint").random(count)


@contextmanager
def _seeded_globals(seed: int) -> Iterator[None]:
    """Even an environment that ignores its seed then often repeats."""
    before = random.getstate(), np.random.get_state()
    random.seed(seed)
    np.random.seed(seed)
    try:
        yield
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _is_data(path: Path, source: Source) -> bool:
    """Hidden files are caches and credentials, which differ from one computer to the next."""
    if path.suffix in (".py", ".pyc") or is_library(path) or not os.path.isfile(path):  # noqa: PTH113
        return False
    if any(map(path.is_relative_to, _SYSTEM_FOLDERS)):
        return False
    return not any(part.startswith(".") for part in Path(_name(path, source)).parts)


def is_library(path: Path) -> bool:
    return any(map(path.is_relative_to, _libraries()))


@cache
def _libraries() -> list[Path]:
    # A virtual environment, or kinlore itself, may lie inside the user's folder.
    folders = [*map(sysconfig.get_path, ("stdlib", "purelib", "platlib")), *site.getsitepackages()]
    folders += [entry for entry in sys.path if entry.endswith("site-packages")]
    return [PACKAGE_ROOT, *map(Path, folders), *(Path(folder).resolve() for folder in folders)]


def _name(path: Path, source: Source) -> str:
    """Return a relative name if that finds the file again, since another computer can use it."""
    for folder in filter(None, [*source.folders, source.cwd, *sys.path]):
        if path.is_relative_to(folder):
            name = path.relative_to(folder).as_posix()
            if find_file(name, source) == path:
                return name
    return str(path)


def _processor() -> str:
    features = np.show_config("dicts").get("SIMD Extensions")
    kind = [platform.system(), platform.machine(), platform.libc_ver(), np.__version__, features]
    return content_hash(repr(kind).encode())[:8]
