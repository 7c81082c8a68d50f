"""When a host must get just what the server gets. Otherwise it can differ honestly."""

import functools

import numpy as np

from kinlore.base.extras import installed_versions
from kinlore.config.environment import EnvFacts
from kinlore.coordinator.store import host_store
from kinlore.coordinator.store.host_store import HostRow
from kinlore.coordinator.store.study import Study


def is_exact(facts: EnvFacts) -> bool:
    """Whether its state is whole numbers. Text is, though kinlore encodes it in floats.

    A picture may be drawn from any state.
    """
    integer = all(
        part.kind == "text" or (part.kind != "image" and np.dtype(part.dtype).kind != "f")
        for part in facts.parts
    )
    has_integer_actions = np.dtype(facts.action.dtype).kind != "f"
    return (integer or facts.minigrid) and has_integer_actions and has_exact_snapshots(facts)


def replays_alike(study: Study, host: HostRow) -> bool:
    package, _, version = study.facts.version.partition(" ")
    theirs = host_store.read_profile(host.profile).packages.get(package, version)
    if theirs != version:
        study.notify(
            f"version {theirs}",
            f"A host's discoveries did not replay. It has {package} {theirs} and the study has "
            f"{version}, so that is not held against it.",
        )
    return theirs == version and is_exact(study.facts)


def has_same_code(study: Study, host: HostRow) -> bool:
    package, _, version = study.facts.version.partition(" ")
    theirs = host_store.read_profile(host.profile).packages
    ours = _search_packages() | {package: version}
    return all(theirs.get(name, own) == own for name, own in ours.items())


@functools.cache
def _search_packages() -> dict[str, str]:
    return installed_versions(["kinlore", "numpy"])


def has_exact_snapshots(facts: EnvFacts) -> bool:
    from kinlore.envs.registry import backend_of  # It loads Gymnasium, which `status` is spared.

    return backend_of(facts).exact_snapshots
