"""Check an untrusted host's result, and keep of it only what is safe to store and to pass on."""

import math
import re
import zlib
from collections.abc import Callable, Mapping

import numpy as np

from kinlore.base.errors import WorkError, brief, printable
from kinlore.base.files import content_hash
from kinlore.base.tensors import pack, unpack
from kinlore.coordinator.store.blobs import BlobStore
from kinlore.coordinator.trust.result_checks import is_complete
from kinlore.coordinator.trust.weight_checks import checked_checkpoint, require
from kinlore.corpus.discovery import Discovery, checked_from_arrays, pack_discoveries
from kinlore.corpus.explore.frontier_merge import VERIFYING_SHARE, checked_report
from kinlore.corpus.random_baseline import BEATS_RANDOM
from kinlore.units.conf import (
    DISCOVERIES_FILE,
    FRONTIER_FILE,
    LearnTask,
    Manifest,
    ScoutTask,
    UnitConf,
    checkpoint_file,
    discoveries_file,
)

Files = dict[str, bytes]

_PHASES = [
    "starting",
    "environment",
    "acting",
    "learning",
    "searching",
    "replaying",
    "saving",
    "waiting",
]
_LEARNER_METRIC = re.compile(r"novelty|(ppo|a3c)/[a-z_]{1,30}")
_SCOUT_NAME = re.compile(r"g[0-9]{1,7}-scout-[0-9]{1,5}")
_MOST_METRICS = 200
_MOST_REPLAY_STEPS = 10**7


def validate(
    conf: UnitConf, manifest: Manifest, files: Files, blobs: BlobStore, seconds: float
) -> tuple[Manifest, Files]:
    """Raise WorkError with the cause `false_result` for what the unit cannot have made."""
    inputs = {blob: blobs.get(blob) for blob in conf.task.inputs()}
    manifest = manifest.model_copy(update={"replay_problem": None})
    try:
        require(manifest.env_steps >= 0 and is_complete(conf, manifest), "it misses its target")
        if isinstance(conf.task, LearnTask):
            kept, files = _learning(conf, conf.task, manifest, files, inputs)
        else:
            assert isinstance(conf.task, ScoutTask)
            kept, files = _scouting(conf, conf.task, manifest, files, inputs)
    except ValueError as error:
        raise WorkError(f"Its result was refused: {str(error)[:300]}.", "false_result") from None
    except (LookupError, TypeError, OverflowError, zlib.error):
        raise WorkError("Its result was refused: a file is malformed.", "false_result") from None
    # The time is the coordinator's, and only its division is the host's word.
    claimed = {n: s for n in _PHASES if 0 < (s := manifest.phases.get(n, 0)) < 1e12}
    scale = min(1.0, max(seconds, 0) / (sum(claimed.values()) or 1))
    common = {
        "env_steps": manifest.env_steps,
        "replay_steps": min(max(manifest.replay_steps, 0), _MOST_REPLAY_STEPS),
        "seconds": scale * sum(claimed.values()),
        "phases": {name: scale * part for name, part in claimed.items()},
        "files": {name: content_hash(data) for name, data in files.items()},
    }
    return kept.model_copy(update=common), files


def _learning(
    conf: UnitConf, task: LearnTask, manifest: Manifest, files: Files, inputs: Mapping[str, bytes]
) -> tuple[Manifest, Files]:
    kept: Files = {}
    for spec in task.agents:
        name = checkpoint_file(spec.name)
        kept[name], is_assigned = checked_checkpoint(conf, spec, files[name], inputs)
        if (name := discoveries_file(spec.name)) in files:
            steps = spec.target_env_steps - spec.start_env_steps
            kept[name] = _claims(conf, files[name], is_assigned, task.most_reported, steps)
    require(files.keys() == kept.keys(), "it has a file that no such unit makes")
    metrics = {name: _metrics(conf, given) for name, given in manifest.metrics.items()}
    return Manifest(metrics=metrics, device=printable(manifest.device or "")[:40] or None), kept


def _metrics(conf: UnitConf, given: Mapping[str, float]) -> dict[str, float]:
    """Only two steer anything, and those are held to what an episode can give."""
    settings = conf.settings
    known = {"return", "success", "length", BEATS_RANDOM, *settings.info_keys}
    bounds = {"length": (1, settings.max_episode_steps), BEATS_RANDOM: (0, 1)}
    metrics = {}
    for name, value in list(given.items())[:_MOST_METRICS]:
        if math.isfinite(value) and (name in known or _LEARNER_METRIC.fullmatch(name)):
            low, high = bounds.get(name, (-1e30, 1e30))
            metrics[name] = float(min(max(value, low), high))
    return metrics


def _scouting(
    conf: UnitConf, task: ScoutTask, manifest: Manifest, files: Files, inputs: Mapping[str, bytes]
) -> tuple[Manifest, Files]:
    given = unpack(inputs[task.frontier])[1] if task.frontier else {}
    seeds, kept = conf.assigned_seeds or (), {}

    def is_assigned(seed: int) -> bool:
        return seed in seeds or seed in (task.first_seed, given.get("seed"))

    most = min(task.wanted or conf.steps, manifest.env_steps)
    require(0 <= manifest.solved <= most, "it claims more successes than it can have had")
    if DISCOVERIES_FILE in files:
        claims = files[DISCOVERIES_FILE]
        kept[DISCOVERIES_FILE] = _claims(conf, claims, is_assigned, manifest.solved, conf.steps)
    if manifest.left_off:
        require(is_assigned(manifest.left_off[0]), "it searched a seed that it was not given")
        longest = conf.settings.max_episode_steps
        arrays, header = checked_report(
            files[FRONTIER_FILE], conf.facts.action, longest=longest,
            most_replayed=int(VERIFYING_SHARE * conf.steps) + longest,
        )  # fmt: skip
        require((header["seed"], header["fine"]) == manifest.left_off, "its frontier is another's")
        searched = given.get("steps", 0) + conf.steps
        require(header["steps"] <= searched, "its frontier has more steps than it took")
        kept[FRONTIER_FILE] = pack(arrays, header)
    require(files.keys() == kept.keys(), "it has a file that no such unit makes")
    found = manifest.model_dump(include={"solved", "exhausted", "left_off"})
    return Manifest(**found), kept


def _claims(
    conf: UnitConf, data: bytes, is_assigned: Callable[[int], bool], most: int, steps: int
) -> bytes:
    arrays, header = unpack(data)
    longest = conf.settings.max_episode_steps
    count = len(arrays["seeds"])
    require(0 < count <= most, f"it claims {count:,} discoveries, and may claim {most:,}")
    claims = checked_from_arrays(arrays, conf.facts.action, longest)
    # One may have begun before the unit did.
    require(np.sum(arrays["lengths"]) <= steps + 2 * longest, "its discoveries outlast its steps")
    for claim in claims:
        require(is_assigned(claim.seed), f"its unit did not assign the seed {brief(claim.seed)}")
    names = [
        name if isinstance(name, str) and _SCOUT_NAME.fullmatch(name) else None
        for name in header["grew_from"]
    ]
    pairs = zip(claims, names, strict=True)
    return pack_discoveries([Discovery(c.seed, c.actions, c.total, None, n) for c, n in pairs])
