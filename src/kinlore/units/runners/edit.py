"""The `edit` unit: run its chains one after another, and claim the best of each."""

import contextlib
import random

from kinlore.base.seeds import derive_seed
from kinlore.base.tensors import pack, prefixed, section, unpack
from kinlore.corpus.discovery import (
    Discovery,
    from_arrays,
    pack_discoveries,
    to_arrays,
    unpack_discoveries,
)
from kinlore.corpus.edit.annealing import anneal
from kinlore.corpus.edit.model import (
    MOST_KEYS,
    ProposalModel,
    count_arrays,
    most_tried,
    read_counts,
)
from kinlore.corpus.edit.player import Player
from kinlore.corpus.edit.pool import varied
from kinlore.corpus.edit.proposals import Proposals
from kinlore.units.kinds.base import DISCOVERIES_FILE
from kinlore.units.kinds.edit import COUNTS_FILE, EditResult, EditTask
from kinlore.units.runners.job import Job

_CHECKPOINT = "edit.safetensors"


def run_edit(job: Job, task: EditTask) -> EditResult:
    job.control.watch.switch("searching")
    model = ProposalModel.from_arrays(unpack(job.folder.read_input(task.model))[0])
    with Player(job.recipe, Proposals(job.conf.facts.action, model, random.Random())) as player:
        job.control.count_steps = lambda: player.steps_taken
        return _Editor(job, task, player).run()


class _Editor:
    def __init__(self, job: Job, task: EditTask, player: Player) -> None:
        self._job, self._task, self._player, self._model = job, task, player, player.proposals.model
        self._given = unpack_discoveries(job.folder.read_input(task.pools))
        self._found: list[Discovery] = []
        self._solved: list[int] = []
        self._chains_done = 0
        with contextlib.suppress(ValueError):
            self._load()

    def run(self) -> EditResult:
        player, folder = self._player, self._job.folder
        for seed, steps in self._task.chains[self._chains_done :]:
            if seed not in self._solved:
                player.proposals.rng.seed(derive_seed(self._task.seed, self._chains_done))
                known = [each for each in self._found + self._given if each.seed == seed]
                pool = varied(sorted(known, key=lambda each: -each.total))
                if best := anneal(player, seed, steps, pool):
                    self._found.append(Discovery(seed, player.as_array(best.actions), best.total))
                    self._solved += [seed] * best.solved
            self._chains_done += 1
            self._job.control.safe_point(self._save)
        counts = count_arrays(most_tried(self._model.news, MOST_KEYS))
        files = folder.write_output(COUNTS_FILE, pack(counts, {}))
        if self._found:
            files |= folder.write_output(DISCOVERIES_FILE, pack_discoveries(self._found))
        return EditResult(env_steps=player.steps_taken, solved=len(self._solved), files=files)

    def _save(self) -> None:
        """Only between chains, since what an environment's estimates have learned is its own."""
        arrays = prefixed("found", to_arrays(self._found))
        arrays |= prefixed("counts", count_arrays(self._model.counts))
        arrays |= prefixed("news", count_arrays(self._model.news))
        progress = [self._chains_done, self._solved, self._player.steps_taken]
        self._job.folder.write_checkpoint(_CHECKPOINT, arrays, {"progress": progress})

    def _load(self) -> None:
        arrays, header = self._job.folder.read_checkpoint(_CHECKPOINT)
        counts, news = (read_counts(section(name, arrays)) for name in ("counts", "news"))
        self._model.counts, self._model.news = counts, news
        self._found = from_arrays(section("found", arrays))
        self._chains_done, self._solved, self._player.steps_taken = header["progress"]
