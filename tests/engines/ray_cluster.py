"""Run in a network namespace of its own: train on two Ray nodes, kill one, and add another."""

import json
import os
import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from isolation import bring_up_loopback_alone


def keep_ray_on_loopback():
    bring_up_loopback_alone()
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    import ray._private.node

    ray._private.node.Node.start_api_server = lambda *_, **__: None


def is_busy(node):
    query = (
        "SELECT 1 FROM attempts JOIN hosts ON hosts.id = host_id WHERE state = ? AND identity = ?"
    )
    with closing(sqlite3.connect("runs/kinlore.db")) as connection:
        return connection.execute(query, ("running", f"ray {node.node_id}")).fetchall()


def fit_a_model_of_this_script():
    import torch

    import kinlore

    class Line(torch.nn.Linear):
        def forward(self, inputs):
            return super().forward(inputs) + 1

    inputs = torch.linspace(-1, 1, 64)[:, None]
    manager = kinlore.DataPipelineManager((inputs, 3 * inputs), workspace="models")
    manager.add_model("line", Line(1, 1), loss="mse", epochs=200, lr=0.1)
    return manager.run(1, engine="ray")["line"].loss


def main():
    keep_ray_on_loopback()
    import ray
    from ray.cluster_utils import Cluster
    from support import TINY, cli_json, sets, wait_for_generation, wait_until

    import kinlore

    alike = {"node_ip_address": "127.0.0.1", "num_gpus": 0, "include_dashboard": False}
    alike |= {"num_cpus": 1, "object_store_memory": 80 * 2**20}
    checks = {"initial_delay_ms": 0, "period_ms": 500, "timeout_ms": 5000, "failure_threshold": 3}
    quick = {f"health_check_{name}": value for name, value in checks.items()}
    cluster = Cluster(initialize_head=True, head_node_args=alike | {"_system_config": quick})
    try:
        doomed = cluster.add_node(**alike)
        ray.init(address=cluster.address, _node_ip_address="127.0.0.1")

        with ThreadPoolExecutor(1) as pool:  # Only the main thread may start a node.
            given = {"settings": json.loads(sys.argv[1]), "engine": "ray"}
            study = pool.submit(kinlore.train, "my_pole:make", **given)
            wait_for_generation(1)
            Path("my_pole.py").unlink()  # No node can read the driver's copy from here on.
            cluster.add_node(**alike)
            wait_until(lambda: is_busy(doomed))
            cluster.remove_node(doomed, allow_graceful=False)
            Path("status.json").write_text(study.result().model_dump_json())
        again = ["CartPole-v1", *sets(TINY), "--engine=ray", "--workers=1", "-w", "by-address"]
        assert cli_json("train", *again, "--address", cluster.address)["state"] == "done"
        Path("loss.txt").write_text(str(fit_a_model_of_this_script()))
    finally:
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    main()
