"""The manual's examples for other tools run, where loopback is the only network."""

import re
from pathlib import Path

from isolation import run_isolated
from support import ROOT, TINY

CHECKS = """
assert len(search.trials[0].intermediate_values) == 2
logged = mlflow.MlflowClient().get_metric_history(mlflow.last_active_run().info.run_id, "return")
assert len(logged) == 2 and logged[0].step < logged[1].step
"""


def test_each_tracker_gets_every_generation():
    examples = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/other-tools.md").read_text())
    small = TINY | {"env_steps": 600, "population.generations": 2, "population.size": 1}
    script = "\n".join(["import isolation; isolation.bring_up_loopback_alone()", *examples[:3]])
    script = script.replace('"env_steps": 100_000', f"**{small}").replace("trials=10", "trials=1")
    Path("track.py").write_text(script.replace("callback=", "workers=1, callback=") + CHECKS)
    folders = ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR")
    run_isolated("track.py", seconds=600, **dict.fromkeys(folders, str(Path.cwd())))
    (run,) = Path("wandb").glob("offline-run-*/*.wandb")
    assert run.read_bytes().count(b"_step") >= 2
