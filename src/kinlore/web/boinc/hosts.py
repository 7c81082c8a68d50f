"""What a host lends, from its request, its owner's wishes, and the apps that can run on it."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from xml.etree.ElementTree import Element

from kinlore.base.nvidia import has_code_for
from kinlore.base.sizes import GB, MB, size
from kinlore.coordinator.dispatch.volunteers import Preferences
from kinlore.coordinator.store.app_store import CUDA, LARGE, SMALL, App, Build
from kinlore.units.conf import UnitConf
from kinlore.units.protocol import MAX_SLOTS, Gpu, Profile
from kinlore.web.boinc.markup import number, text

# Each task's launcher and worker, beside its slot.
TASK_MEMORY, TASK_DISK = 128 * MB, 64 * MB
_CARD = "coprocs/coproc_cuda/"


@dataclass(frozen=True, slots=True)
class Offer:
    profile: Profile
    apps: dict[str, App]  # By plan class.
    problems: list[str]  # Why it has no app of one kind or another.

    def app_of(self, slot: int) -> App | None:
        """Return the one that can run whatever the slot may be leased."""
        if self.profile.gpu_of(slot):
            return self.apps[CUDA]
        return self.apps.get(LARGE) or self.apps.get(SMALL)

    def smallest_for(self, conf: UnitConf, app: App) -> App:
        small = None if app.build.uses_gpu else self.apps.get(SMALL)
        return small if small and small.build.can_replace(app.build, conf) else app


def read_offer(
    request: Element, wishes: Preferences, apps: Mapping[tuple[str, str], App], had: Collection[int]
) -> Offer:
    """`had` are the versions whose files the host has already."""
    card, disk, problems = _card(request), _disk(request), []
    chosen: dict[str, App] = {}
    built = {plan_class for platform, plan_class in apps if platform in _platforms(request)}
    for_cpu = [plan_class for plan_class in (SMALL, LARGE) if plan_class in built] or [LARGE]
    for plan_class in [CUDA] * bool(wishes.gpu and card) + for_cpu * wishes.cpu:
        found = _choose(request, apps, plan_class, card)
        if isinstance(found, App):
            needed = TASK_DISK + (0 if found.version in had else found.build.disk)
            # The large app may never be sent, so it must not take the small one's room to work.
            spare = GB if SMALL in chosen and found.version not in had else 0
            if needed + spare <= disk:
                chosen[plan_class], disk = found, disk - needed + TASK_DISK
                continue
            found = (
                f"The app ({found.build.variant}) needs {size(needed + spare)} of disk, and BOINC "
                f"may use {size(disk)} more."
            )
        problems.append(found)
    if not chosen and not problems:
        problems.append("Your account page allows no kind of task that this computer can run.")
    share = min(max(_preference(request, "max_ncpus_pct") or 100, 0), 100) / 100
    cores = max(1, int(number(request, "host_info/p_ncpus", 1) * share))
    cards = max(1, int(number(request, _CARD + "count"))) if CUDA in chosen else 0
    memory = _memory(request)
    cpu_app = chosen.get(LARGE) or chosen.get(SMALL)
    slots = min(cards + cores * bool(cpu_app), wishes.most_tasks or MAX_SLOTS)
    # More tasks than can ever fit would only set memory aside for their launchers.
    slots = max(1, min(slots, memory // (4 * TASK_MEMORY), disk // (2 * TASK_DISK)))
    builds = [app.build for app in (chosen.get(CUDA), cpu_app) if app]
    packages = {name: version for build in builds for name, version in build.packages.items()}
    modules = builds[0].modules if builds else ()
    profile = Profile(
        name=text(request, "host_info/domain_name") or "unnamed",
        system=f"BOINC on {text(request, 'host_info/os_name', 100) or 'an unknown system'}",
        slots=slots,
        memory=_roughly(memory - slots * TASK_MEMORY),
        disk=_roughly(disk - slots * TASK_DISK),
        gpus=(card,) * min(cards, slots) if card else (),
        gpu_slots=min(cards, slots),
        studies=wishes.studies,
        packages={n: v for n, v in packages.items() if all(n in b.packages for b in builds)},
        allowed_modules=[m for m in modules if all(m in build.modules for build in builds)],
    )
    return Offer(profile, chosen, problems)


def wants_work(request: Element, *, on_gpu: bool) -> bool:
    if not on_gpu and request.find("cpu_req_secs") is None:
        return number(request, "work_req_seconds") > 0
    prefix = _CARD if on_gpu else "cpu_"
    return any(number(request, prefix + name) > 0 for name in ("req_secs", "req_instances"))


def _platforms(request: Element) -> list[str]:
    others = (text(other, "name") for other in request.iterfind("alt_platform"))
    return [text(request, "platform_name"), *others]


def _choose(
    request: Element, apps: Mapping[tuple[str, str], App], plan_class: str, card: Gpu | None
) -> App | str:
    platforms = _platforms(request)
    found = [apps[key] for platform in platforms if (key := (platform, plan_class)) in apps]
    if not found:
        kind = "GPU" if plan_class == CUDA else "CPU"
        return f"This project has no {kind} app for {platforms[0] or 'your platform'}."
    problems = [_why_it_would_crash(request, app.build, card) for app in found]
    return found[problems.index(None)] if None in problems else str(problems[0])


def _why_it_would_crash(request: Element, build: Build, card: Gpu | None) -> str | None:
    features = text(request, "host_info/p_features", 10_000).lower().replace(".", "_").split()
    if missing := [name for name in build.cpu_features if name not in features]:
        return f"The app needs a processor with {', '.join(missing)}."
    system = text(request, "host_info/os_version", 1000)
    libc = re.search(r"libc ([0-9]{1,3})\.([0-9]{1,3})", system)
    if build.glibc and ("musl" in system or (libc and (int(libc[1]), int(libc[2])) < build.glibc)):
        has = libc[0] if libc else "musl"
        return f"The app needs glibc {build.glibc[0]}.{build.glibc[1]}, and this system has {has}."
    if build.uses_gpu and card:
        if number(request, _CARD + "cudaVersion") < build.cuda * 1000:
            return f"The GPU app needs a driver for CUDA {build.cuda:g}."
        if not has_code_for(build.architectures, card.capability):
            return f"The GPU app is not built for compute capability {card.capability}."
    return None


def _card(request: Element) -> Gpu | None:
    total = number(request, _CARD + "totalGlobalMem")
    if total <= 0:
        return None
    available = number(request, _CARD + "available_ram")
    capability = number(request, _CARD + "major") + number(request, _CARD + "minor") / 10
    return Gpu(
        index=0,
        name=text(request, _CARD + "name"),
        memory=int(available if 0 < available < total else total),
        capability=min(max(capability, 0), 1000),
    )


def _preference(request: Element, name: str) -> float:
    path = "working_global_preferences/"
    return number(request, f"{path}global_preferences/{name}") or number(request, path + name)


def _memory(request: Element) -> int:
    """A task that is over the limit for a computer in use would wait until its owner leaves."""
    limits = [_preference(request, f"ram_max_used_{state}_pct") for state in ("busy", "idle")]
    percent = min([limit for limit in limits if 0 < limit <= 100] or [50])
    return max(0, int(number(request, "host_info/m_nbytes") * percent / 100))


def _disk(request: Element) -> int:
    """Return how much more the project may use."""
    room = [number(request, "host_info/d_free") - _preference(request, "disk_min_free_gb") * 2**30]
    used = number(request, "disk_usage/d_boinc_used_total")
    if gigabytes := _preference(request, "disk_max_used_gb"):
        room.append(gigabytes * 2**30 - used)
    if percent := _preference(request, "disk_max_used_pct"):
        room.append(number(request, "host_info/d_total", 2**59) * percent / 100 - used)
    if share := number(request, "disk_usage/d_project_share"):
        room.append(share - number(request, "disk_usage/d_boinc_used_project"))
    return int(min(max(0, min(room)), 2**59))


def _roughly(amount: int) -> int:
    """Round down to a few bits, so that a host's record does not change with every request."""
    shift = max(0, amount.bit_length() - 6)
    return max(amount, 0) >> shift << shift
