"""Run in a network namespace of its own: a server, and Debian's client with no Python in sight."""

import contextlib
import gzip
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import httpx
import psutil
from isolation import bring_up_loopback_alone
from support import KINLORE, cli, sets, wait_until

URL = "http://127.0.0.1:8765/"
QUICK = {"env_steps": 200_000, "population.size": 2, "population.generations": 1}
QUICK |= {"corpus.solved_seeds": 2, "population.eval_episodes": 4}
SLOW = {
    "env_steps": 19_200,
    "population.generations": 2,
    "plain_ppo": True,
    "env_kwargs.fault": "slow",
}
SLOW |= {"learner.num_envs": 4, "learner.rollout_steps": 40, "population.eval_episodes": 1}
OPTIONS = {"dont_contact_ref_site": 1, "no_info_fetch": 1, "skip_cpu_benchmarks": 1, "ncpus": 2}
PREFERENCES = {"run_if_user_active": 1, "run_on_batteries": 1, "suspend_cpu_usage": 0}


def elements(values):
    return "".join(f"<{name}>{value}</{name}>\n" for name, value in values.items())


def sql(statement):
    with contextlib.closing(sqlite3.connect("runs/kinlore.db")) as connection:
        return connection.execute(statement).fetchall()


class Client:
    def __init__(self, unpacked, home):
        self.programs, self.data = home / "client/usr/bin", home / "data"
        shutil.copytree(unpacked / "usr", home / "client/usr", symlinks=True)
        libraries = next((home / "client/usr/lib").glob("*-linux-gnu"))
        self.variables = {"PATH": "/nonexistent", "LD_LIBRARY_PATH": str(libraries)}
        self.data.mkdir()
        (self.data / "gui_rpc_auth.cfg").write_text("password")
        (self.data / "cc_config.xml").write_text(
            f"<cc_config>\n<options>\n{elements(OPTIONS)}</options>\n</cc_config>\n"
        )
        self.prefer()
        self.user = {}
        with contextlib.suppress(OSError):  # In a namespace of a user's own, there is no other.
            os.chown(self.data, 65534, 65534)
            self.user = {"user": 65534, "group": 65534, "extra_groups": []}

    def prefer(self, **more):
        text = f"<global_preferences>\n{elements(PREFERENCES | more)}</global_preferences>\n"
        (self.data / "global_prefs_override.xml").write_text(text)

    def start(self):
        # Trap 7: as under Debian's service, the system's temporary folders cannot be written.
        closed = "for d in /tmp /var/tmp; do mount --bind $d $d; mount -o remount,bind,ro $d; done"
        script = f'mount --bind "$0" /mnt && {closed} && exec "$@"'
        ids = ["--reuid=65534", "--regid=65534", "--clear-groups"] if self.user else []
        variables = [f"{name}={value}" for name, value in self.variables.items()]
        variables = [each.replace(str(self.data.parent), "/mnt") for each in variables]
        client = ["/mnt/client/usr/bin/boinc", "--dir", "/mnt/data", "--no_priority_change"]
        command = ["setpriv", *ids, "env", "-i", *variables, *client, "--no_gpus"]
        with Path("client.txt").open("a") as log:
            self.process = subprocess.Popen(
                ["unshare", "-m", "sh", "-c", script, self.data.parent, *command],
                stdout=log,
                stderr=log,
            )
        wait_until(lambda: "client version" in self.command("--client_version").lower())

    def command(self, *words):
        command = [self.programs / "boinccmd", "--passwd", "password", *words]
        return subprocess.run(command, env=self.variables, capture_output=True, text=True).stdout

    def task(self, least_done=0.0):
        """Wait for a task that is so far, and return its name."""

        def find():
            time.sleep(0.3)
            found = re.search(
                r" name: (\S+).*?fraction done: ([\d.]+)", self.command("--get_tasks"), re.S
            )
            return found and least_done < float(found[2]) < 0.9 and found[1]

        return wait_until(find, 300)

    def family(self):
        return psutil.Process(self.process.pid).children(recursive=True)


def is_alive(process):
    with contextlib.suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_for_all_studies():
    wait_until(
        lambda: time.sleep(0.5) or not sql("SELECT 1 FROM studies WHERE state = 'running'"), 400
    )


def volunteer(client):
    made = client.command("--create_account", URL, "ada@example.org", "password", "Ada")
    key = re.search("account key: (\\w+)", made)[1]
    assert key in client.command("--lookup_account", URL, "ada@example.org", "password")
    with httpx.Client(base_url=URL, follow_redirects=True, timeout=300) as browser:
        page = browser.get(f"account_finish.php?auth={key}").text  # BOINC Manager opens this.
        form = {"csrf": re.search(r'name="csrf" value="(\w+)"', page)[1], "team": "Analysts"}
        browser.post("account/found", data=form)
        browser.post("account/finish", data=form | {"name": "Countess", "export": "on"})
    client.command("--project_attach", URL, key)
    wait_until(lambda: "No study is running" in Path("client.txt").read_text())
    cli("submit", "MiniGrid-DoorKey-6x6-v0", *sets(QUICK), "--name", "quick")
    cli("submit", "rna", "--name", "rna")
    client.command("--project", URL, "update")
    wait_for_all_studies()

    cli("submit", "toy_envs:Faulty-v0", *sets(SLOW), "--name", "slow")
    name = client.task(0.05)
    client.prefer(cpu_usage_limit=50)
    client.command("--read_global_prefs_override")
    slot = next(p for p in client.family() if p.cmdline()[-1].endswith("slot_main"))
    for paused in (True, False, True):
        wait_until(lambda paused=paused: (slot.status() == psutil.STATUS_STOPPED) == paused, 30)
    client.prefer()
    client.command("--read_global_prefs_override")
    checkpointed = re.compile(r"CPU time at last checkpoint: (?!0\.0+\b)")
    wait_until(lambda: time.sleep(0.3) or checkpointed.search(client.command("--get_tasks")))
    family = client.family()
    client.command("--task", URL, name, "suspend")
    wait_until(lambda: not any(map(is_alive, family)), 20)
    client.command("--task", URL, name, "resume")
    wait_until(lambda: sql("SELECT 1 FROM studies WHERE name = 'slow' AND generation = 1"), 300)

    name = client.task(0.1)
    family = client.family()
    client.process.kill()
    client.process.wait()
    wait_until(lambda: not any(map(is_alive, family)), 20)
    next(client.data.rglob("_multiarray_umath*.so")).write_bytes(b"damaged")
    client.start()
    wait_for_all_studies()
    # The client takes a second or two to read the reply to its last report.
    wait_until(lambda: time.sleep(0.3) or "name:" not in client.command("--get_tasks"))
    Path("projects.txt").write_text(client.command("--get_project_status"))
    Path("user.xml").write_bytes(gzip.decompress(httpx.get(f"{URL}stats/user.gz").content))
    shutil.copy(client.data / "client_state.xml", ".")


def main():
    bring_up_loopback_alone()
    client = Client(Path(sys.argv[1]), Path(sys.argv[2]))
    with Path("server.txt").open("w") as log:
        server = subprocess.Popen([*KINLORE, "serve", "--workers=0"], stdout=log, stderr=log)
    try:
        wait_until(lambda: "Serving" in Path("server.txt").read_text())
        client.start()
        volunteer(client)
    finally:
        client.command("--quit")
        server.terminate()
        server.wait()
        client.process.kill()
        print(*(Path(name).read_text() for name in ("server.txt", "client.txt")), sep="\n")


if __name__ == "__main__":
    main()
