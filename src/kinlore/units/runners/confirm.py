"""The `confirm` unit: replay claims step by step, with no hook that could stand in for a step."""

import random
from typing import Any

from kinlore.base.errors import printable
from kinlore.base.seeds import stream
from kinlore.base.tensors import pack
from kinlore.config.design import problem_seeds
from kinlore.corpus.discovery import Discovery, same_return, to_arrays, unpack_discoveries
from kinlore.corpus.edit.model import ProposalModel
from kinlore.corpus.edit.player import Episode, Player
from kinlore.corpus.edit.proposals import Proposals
from kinlore.corpus.replay_check import check_replay
from kinlore.units.kinds.base import DISCOVERIES_FILE
from kinlore.units.kinds.confirm import ConfirmResult, ConfirmTask, Ending
from kinlore.units.runners.job import Job

_LONGEST_NAME, _LONGEST_SOLUTION, _LONGEST_DRAWING = 200, 1_000_000, 4_000_000


def run_confirm(job: Job, task: ConfirmTask) -> ConfirmResult:
    job.control.watch.switch("replaying")
    proposals = Proposals(job.conf.facts.action, ProposalModel(), random.Random(0))
    with Player(job.recipe, proposals) as player:
        if task.claims is None:
            return _survey(job, player)
        proved, endings, objection = [], [], None
        for claim in unpack_discoveries(job.folder.read_input(task.claims)):
            player.seed, wanted = claim.seed, player.as_list(claim.actions)
            episode = player.play(wanted)
            if episode.actions != wanted:
                objection = objection or "its actions are not one whole episode of legal ones"
            elif not same_return(claim.total, episode.total, job.conf.facts.action):
                objection = objection or f"it earns {episode.total:g}, not {claim.total:g}"
            else:
                proved.append(Discovery(claim.seed, claim.actions, episode.total))
                endings.append(_ending(player, episode).plain())
    files = job.folder.write_output(DISCOVERIES_FILE, pack(to_arrays(proved), {"endings": endings}))
    return ConfirmResult(replay_steps=player.steps_taken, objection=objection, files=files)


def _survey(job: Job, player: Player) -> ConfirmResult:
    seeds, names = problem_seeds(job.conf.settings, job.conf.facts), []
    check = check_replay(job.recipe, stream(job.conf.settings.seed, "survey"), seeds)
    for player.seed in seeds:
        names.append(_name(player.reset()[1]))
    return ConfirmResult(
        replay_steps=check.steps, objection=check.problem, names=tuple(names),
        new_copies=check.new_copies,
    )  # fmt: skip


def _ending(player: Player, episode: Episode) -> Ending:
    draw, solution = player.hook("draw_solution"), episode.info.get("solution")
    with player.blaming("draw_solution"):
        drawing = draw() if draw else None
    return Ending(
        solved=episode.solved,
        name=_name(episode.info),
        solution=None if solution is None else str(solution)[:_LONGEST_SOLUTION],
        drawing=drawing if isinstance(drawing, str) and len(drawing) <= _LONGEST_DRAWING else None,
    )


def _name(info: dict[str, Any]) -> str | None:
    name = info.get("name")
    return None if name is None else printable(" ".join(str(name).split()))[:_LONGEST_NAME]
