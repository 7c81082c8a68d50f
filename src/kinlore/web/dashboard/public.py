"""What anyone may see: submitted studies, and of those only the fields that are listed here."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from sqlalchemy import ColumnElement, Text, case, cast, func, literal

from kinlore.config.keys import KEYS
from kinlore.config.settings import Hyperparameters
from kinlore.coordinator.reports.curves import Axes
from kinlore.coordinator.reports.labels import Configuration
from kinlore.coordinator.reports.search.fields import Field, Target
from kinlore.coordinator.store.accounts import PUBLIC_NAME
from kinlore.coordinator.store.schema import attempts, hosts, studies
from kinlore.coordinator.store.study import Study
from kinlore.units.causes import CAUSES
from kinlore.web.dashboard.paging import Document, View, in_order
from kinlore.web.dashboard.reader import Reader

# The description is there to tell volunteers what a study is for. The sections hold only numbers
# and kinlore's own words, but for the name of an encoder and of a metric.
_SETTINGS = ("env", "description", "seed", "env_steps", "max_episode_steps", "plain_ppo")
_GOALS = ("objective", "stop_at", "max_seconds")
_SECTIONS = ("population.", "corpus.", "learner.", "atari.")
_PUBLIC_SETTINGS = (*_SETTINGS, *_GOALS, *(key for key in KEYS if key.startswith(_SECTIONS)))

_OF_STUDY = "id study study_id generation"
_FIELDS = {
    "studies": "id name state env seed tags created generation generations steps_taken budget "
    "return success solved problem_count outdated properties.title properties.timestamp "
    + " ".join(_PUBLIC_SETTINGS),
    "agents": f"{_OF_STUDY} name steps_lived return success "
    + " ".join(Hyperparameters.model_fields),
    "discoveries": f"{_OF_STUDY} seed length return origin finder grew_from host attempt",
    "attempts": f"{_OF_STUDY} kind state host host_id account cause blame created seconds "
    "env_steps credit",
    "hosts": "id name account state slots running memory disk gpus speed done failed credit seen",
}
_STATUS = (
    "id name description state env seed tags generation generations env_steps budget scout_steps "
    "replay_steps eval_steps late_steps seconds time_spent a3c best population corpus units "
    "served problems"
)
_FLEET = "can_keep_busy why_no_more needs hosts_online hosts_that_fit server_running"
_GROUP = (
    "name label settings env older_environment problem objective minimize seeds finished "
    "env_steps seconds scores rank gap metrics plotted curve style problem_count"
)
_RESULT = "id name seed state env_steps seconds scores curve curve_runs_high"
_AGENT = (
    "name generation steps_lived scores metrics hyperparameters mutations parents is_best "
    "is_merged return imitated has_weights is_learning line imitator"
)
_FINDER = "finder origin attempt host host_id account discoveries best_return"
_OLDER = "Its scores may be of an older environment."  # The operator's text names files.
_RECORD = "exit_status cpu_seconds wall_seconds peak_resident peak_committed peak_disk samples"

# In this form it leaves outer joins as they are, so SQLite still starts from the newest row.
_IS_SUBMITTED = func.coalesce(studies.c.served, 0) == 1
_IS_SERVERS = hosts.c.account_id.is_not(None) | (hosts.c.identity == "server")


def _numbered(word: str, number: ColumnElement[Any]) -> ColumnElement[Any]:
    return literal(f"{word} ") + cast(number, Text)


_HOST = _numbered("host", attempts.c.host_id)
_CAUSE = case((attempts.c.cause.not_in(list(CAUSES)), literal("unknown")), else_=attempts.c.cause)
_REPLACED = {
    "discoveries": {"host": _HOST},
    "attempts": {"host": _HOST, "account": PUBLIC_NAME, "cause": _CAUSE},
    "hosts": {"name": _numbered("host", hosts.c.id), "account": PUBLIC_NAME},
}


def _only(names: str, document: Mapping[str, Any]) -> Document:
    listed = names.split()
    return {name: value for name, value in document.items() if name in listed}


@dataclass(frozen=True)
class PublicReader(Reader):
    visible_studies = _IS_SUBMITTED
    visible_hosts = _IS_SERVERS
    host_name, account_name, cause = _HOST, PUBLIC_NAME, _CAUSE

    def restrict(self, target: Target) -> Target:
        """A field that is not listed does not exist, so no query can spell out its value."""
        among = target.table.name
        replaced = {name: Field("text", value) for name, value in _REPLACED.get(among, {}).items()}
        shown, hidden = (_only(_FIELDS[among], each) for each in (target.shown, target.hidden))
        return replace(
            target,
            shown=shown | replaced,
            hidden=hidden,
            bare=tuple(name for name in target.bare if name in shown | hidden),
            open_sections=(),
            rows=_IS_SERVERS if among == "hosts" else _IS_SUBMITTED,
        )

    def screen(self, study: Study, values: Configuration) -> Configuration:
        return {key: value for key, value in values.items() if key in _PUBLIC_SETTINGS}

    def comparison(self, query: str, view: View, axes: Axes, *, for_file: bool = False) -> Document:
        found = super().comparison(query, replace(view, sort=""), axes)
        items = [
            _only(_GROUP, group)
            | {"older_environment": group["older_environment"] and _OLDER}
            | {"studies": [_only(_RESULT, study) for study in group["studies"]]}
            for group in found["items"]
        ]
        # Sorted only now, or the order would tell of what is left out.
        return found | {"items": in_order(items, view.sort), "sort": view.sort}

    def agent(self, study_id: int, name: str) -> Document:
        agent = super().agent(study_id, name)
        return _only(_AGENT, agent) | {"finders": [_only(_FINDER, f) for f in agent["finders"]]}

    def study(self, study_id: int) -> Document:
        study = super().study(study_id)
        return _only(_STATUS, study) | {
            "older_environment": study["older_environment"] and _OLDER,
            "fleet": _only(_FLEET, study["fleet"]),
            "settings": _only(" ".join(_PUBLIC_SETTINGS), study["settings"]),
        }

    def attempt(self, attempt_id: int) -> Document:
        attempt = super().attempt(attempt_id)
        record = attempt["record"] and _only(_RECORD, attempt["record"])
        return _only(f"{_FIELDS['attempts']} advice", attempt) | {"record": record}
