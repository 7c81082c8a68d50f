"""Units that a command runs on its own, outside a study's generations."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from kinlore.base.platform.system import usable_cores
from kinlore.envs.batch import EnvRecipe
from kinlore.envs.registry import without_twin
from kinlore.units.conf import UnitConf
from kinlore.units.folder import UnitFolder
from kinlore.units.kinds.base import Task
from kinlore.worker.standalone import Prober


@contextmanager
def standalone_unit(
    study: str, recipe: EnvRecipe, task: Task, only_input: bytes, slot: Prober | None = None
) -> Iterator[UnitFolder]:
    """Run a unit in the real package, never the twin, and give its finished folder."""
    conf = UnitConf(
        study=study,
        generation=0,
        task=task,
        settings=recipe.settings,
        source=recipe.source,
        facts=without_twin(recipe).facts,
    )
    with tempfile.TemporaryDirectory(prefix="kinlore-") as scratch:
        folder = UnitFolder(Path(scratch, "unit").resolve())
        folder.fill(conf, lambda _: only_input)
        job = {"unit": str(folder.path), "cores": usable_cores()}
        with nullcontext(slot) if slot else Prober() as prober:
            prober.run(job, recipe.settings.stall_seconds, folder.log)
        yield folder
