"""Run in a network namespace of its own: train on a Ray cluster whose nodes come and go.

The study's environment waits on a node while the file `closed-NODE` exists, so each step here
happens mid-study, whatever the machine's speed.
"""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from isolation import bring_up_loopback_alone
from support import KINLORE, TINY, cli_json, sets, wait_until

# From a process namespace of its own, a command sees no raylet, as on a laptop.
ON_A_LAPTOP = ["unshare", "--pid", "--kill-child", "--mount-proc", *KINLORE]


def keep_ray_on_loopback():
    bring_up_loopback_alone()
    assert os.environ["RAY_USAGE_STATS_ENABLED"] == "0"
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    import ray._private.node

    ray._private.node.Node.start_api_server = lambda *_, **__: None


def sql(query, node):
    with closing(sqlite3.connect("runs/kinlore.db")) as connection:
        return connection.execute(query, (f"ray {node.node_id}",)).fetchall()


def is_busy(node):
    held = "attempts JOIN hosts ON hosts.id = host_id"
    return sql(f"SELECT 1 FROM {held} WHERE state = 'running' AND identity = ?", node)


def slots_of(node):
    rows = sql("SELECT profile FROM hosts WHERE identity = ?", node)
    return rows and json.loads(rows[0][0])["slots"]


def demand(cluster):
    """The CPUs that an autoscaler would see asked for."""
    from ray._raylet import GcsClient
    from ray.core.generated.autoscaler_pb2 import GetClusterResourceStateReply

    reply = GcsClient(cluster.address).get_cluster_resource_state()
    state = GetClusterResourceStateReply.FromString(reply).cluster_resource_state
    return sum(
        each.count * each.request.resources_bundle.get("CPU", 0)
        for each in state.pending_resource_requests
    )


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

    def node(name, cpus):
        Path(f"closed-{name}").touch()
        alike = {"node_ip_address": "127.0.0.1", "num_gpus": 0, "include_dashboard": False}
        own = {"num_cpus": cpus, "env_vars": {"GATE": str(Path(f"closed-{name}").resolve())}}
        return alike | own | {"object_store_memory": 80 * 2**20}

    def until(condition):
        def holds():
            assert study.poll() is None, Path("errors.txt").read_text()
            return condition()

        wait_until(holds, seconds=300)

    checks = {"initial_delay_ms": 0, "period_ms": 500, "timeout_ms": 60_000, "failure_threshold": 3}
    config = {f"health_check_{name}": value for name, value in checks.items()}
    head_only = {"_system_config": config, "ray_client_server_port": 10001}
    cluster, study = Cluster(initialize_head=True, head_node_args=node("head", 2) | head_only), None
    try:
        head = cluster.head_node
        ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
        other_work = ray.util.placement_group([{"CPU": 1}])
        assert other_work.wait(300)

        command = ["train", "my_pole:make", *sets(json.loads(sys.argv[1])), "--json"]
        with Path("status.json").open("w") as status, Path("errors.txt").open("w") as errors:
            study = subprocess.Popen(
                [*ON_A_LAPTOP, *command, "--engine=ray", "--address", cluster.address],
                stdout=status,
                stderr=errors,
            )
        until(lambda: demand(cluster) and is_busy(head))
        assert slots_of(head) == 1
        Path("my_pole.py").unlink()  # No node can read the driver's copy from here on.
        doomed = cluster.add_node(**node("doomed", 1))
        until(lambda: is_busy(doomed))

        ray.util.remove_placement_group(other_work)
        Path("closed-head").unlink()
        until(lambda: slots_of(head) == 2)
        cluster.remove_node(doomed, allow_graceful=False)
        assert study.wait(300) == 0, Path("errors.txt").read_text()
        wait_until(lambda: not demand(cluster) and ray.available_resources().get("CPU") == 2)

        short = TINY | {"env_steps": 500, "population.generations": 1, "corpus.scout_share": 1}
        again = ["CartPole-v1", *sets(short), "--engine=ray", "--workers=1", "-w", "on-a-node"]
        assert cli_json("train", *again, "--address", cluster.address)["state"] == "done"
        design = ["rna", "--engine=ray", "--address", cluster.address, "-w", "designs"]
        assert cli_json("train", *design)["problems"] == {"total": 5, "solved": 5}
        Path("loss.txt").write_text(str(fit_a_model_of_this_script()))
    finally:
        if study:
            study.kill()
        ray.shutdown()
        cluster.shutdown()


if __name__ == "__main__":
    main()
