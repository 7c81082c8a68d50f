"""The learner's kernels, as machine code."""

import functools
from pathlib import Path

from kinlore.base.native.loader import Library, load
from kinlore.envs.backends import moves

SOURCE, NAMES = (
    "kinlore.learn.kernels.source.entry_points",
    ("infer", "roll_out", "play", "learn", "step", "accumulate"),
)


@functools.cache
def kernels(cpu: tuple[str, str] | None = None) -> Library:
    folder = Path(__file__).parent
    files = [*folder.glob("source/*.py"), folder / "records.py", folder.with_name("constants.py")]
    return load(SOURCE, NAMES, [*files, Path(moves.__file__)], cpu)
