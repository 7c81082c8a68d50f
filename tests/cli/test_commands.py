import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import gymnasium
import minigrid  # noqa: F401
import numpy as np
import pexpect
import pytest
from PIL import Image
from support import CORRIDOR, KINLORE, TINY, USER_CODE, Bench, cli, cli_json, sets, start_cli
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import kinlore
from kinlore.api.volunteer import make_config

LEARNS = TINY | {
    "env_steps": 20_000,
    "learner.epochs": 4,
    "learner.lr": 3e-3,
    "population.eval_episodes": 16,
}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A workspace whose environment's module is in another folder than the tests run in."""
    home = tmp_path_factory.mktemp("home")
    shutil.copy(USER_CODE / "toy_envs.py", home / "my_env.py")
    result = cli("train", "my_env:Corridor-v0", *sets(LEARNS), "--tag", "demo", cwd=home)
    return home / "runs", result


@pytest.fixture
def runs(trained):
    shutil.copytree(trained[0], "runs")


def test_train_prints_plain_lines_and_what_to_type_next(trained):
    result = trained[1]
    assert "generation 3/3: best return 1, success 100%, corpus " in result.stderr
    assert "steps/s" in result.stderr
    assert "\x1b" not in result.stderr + result.stdout
    assert "kinlore watch -o agent.gif" in result.stdout


def test_a_terminal_gets_the_live_view(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen = pexpect.run(" ".join([*KINLORE, "train", CORRIDOR, *sets(TINY)]), timeout=120).decode()
    assert all(
        text in screen for text in ("╭─", "generation", "best agent", "corpus", "steps/s", "Next:")
    )


def test_status_keeps_the_contract(runs):
    status = cli_json("status")
    assert (status["state"], status["env"], status["generation"], status["tags"]) == (
        "done",
        "my_env:Corridor-v0",
        3,
        ["demo"],
    )
    assert status["best"]["mean_return"] > 0.9
    assert status["corpus"]["best_return"] == 1
    assert (
        min(
            status["env_steps"],
            status["replay_steps"],
            status["eval_steps"],
            status["units"].pop("done"),
        )
        > 0
    )
    assert status["units"] == dict.fromkeys(
        ["waiting", "running", "failed", "stopped", "missed"], 0
    )
    assert status["best"]["agent"] in cli("status", "--study", status["name"]).stdout


def test_the_same_command_from_another_folder_finds_the_module_and_has_nothing_to_do(runs):
    before = cli_json("status")
    assert cli_json("train", "my_env:Corridor-v0", *sets(LEARNS)) == before


def test_tensorboard_reads_the_logs(trained):
    (folder,) = (trained[0] / "tensorboard").iterdir()
    events = EventAccumulator(str(folder)).Reload()
    assert [event.value for event in events.Scalars("best/success")][2:] == [1]
    assert {"learn/ppo/entropy", "learn/success", "corpus/discoveries"} <= set(
        events.Tags()["scalars"]
    )


def test_evaluate_takes_an_agent_a_seed_and_other_arguments(runs):
    result = cli_json("evaluate", "--episodes", 30)
    low, high = result["intervals"]["success"]
    assert 0.5 < low < result["success_rate"] <= high
    assert (len(result["returns"]), result["success_rate"]) == (30, result["mean_return"])
    other = cli_json(
        "evaluate",
        "--agent",
        "g3-a1",
        "--seed",
        1,
        "--episodes",
        1,
        "--deterministic",
        "--set",
        "env_kwargs.length=5",
    )
    assert (other["agent"], other["scores"]["length"]) == ("g3-a1", 5)


def test_watch_and_export_write_their_files(runs):
    cli("watch", "-o", "run.gif")
    assert Image.open("run.gif").n_frames > 10
    cli("export", "agent.safetensors")
    assert kinlore.load_agent("agent.safetensors").act([3.0], deterministic=True) == 2
    cli("export", "--schedule", "schedule.csv")
    last = list(csv.DictReader(Path("schedule.csv").read_text().splitlines()))[-1]
    best = cli_json("status")["best"]
    assert (last["agent"], float(last["lr"]), int(last["target_env_steps"])) == (
        best["agent"],
        best["hyperparameters"]["lr"],
        best["steps_lived"],
    )


def test_a_unit_runs_alone_to_the_same_files(runs):
    (unit,) = Path("runs/units").glob("*/last-learn")
    before = json.loads((unit / "output/manifest.json").read_text())
    shutil.copytree(unit, "elsewhere", ignore=shutil.ignore_patterns("output"))
    shutil.rmtree("runs")
    assert cli_json("unit", "run", "elsewhere")["files"] == before["files"]


def test_delete_leaves_nothing_of_a_study(runs):
    cli("delete", cli_json("status")["name"])
    assert not [
        *Path("runs").glob("blobs/*"),
        *Path("runs").glob("units/*"),
        *Path("runs").glob("tensorboard/*"),
    ]
    assert "no study yet" in cli("status", code=2).stderr


def test_import_rejects_false_lines_by_number_and_keeps_the_good(runs):
    before = cli_json("status")["corpus"]["discoveries"]
    good = {"env": "Corridor-v0", "seed": 1, "actions": [2] * 12, "return": 1}
    lines = [
        json.dumps(good),
        json.dumps(good | {"return": 1.01}),
        "",
        "oops",
        json.dumps(good | {"actions": [0], "return": 0}),
    ]
    Path("corpus.jsonl").write_text("\r\n".join(lines), encoding="utf-16")
    report = cli_json("corpus", "import", "corpus.jsonl")
    assert (report["accepted"], [entry["line"] for entry in report["rejected"]]) == (2, [2, 4])
    assert report["rejected"][0]["reason"] == "it claims a return of 1.01, but replay gives 1"
    assert (
        "Accepted 2 (0 new), rejected 2.\n  line 2: it claims"
        in cli("corpus", "import", "corpus.jsonl").stdout
    )
    assert cli_json("status")["corpus"]["discoveries"] == before + 2


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("MiniGrid-KeyCorridorS3R2-v0", {"env_steps": 150_000, "learner.num_envs": 32}),
        ("Pendulum-v1", {"env_steps": 12_000, "env_kwargs.g": 5.0}),
        ("FrozenLake-v1", {"env_steps": 12_000}),
    ],
)
def test_every_exported_discovery_replays_in_stock_gymnasium(env, settings):
    Bench(env, settings).run()
    count = cli_json("corpus", "export", "corpus.jsonl")["discoveries"]
    lines = [json.loads(line) for line in Path("corpus.jsonl").read_text().splitlines()]
    assert len(lines) == count > 0
    for line in lines:
        real = gymnasium.make(line["env"], **line["env_kwargs"])
        real.reset(seed=line["seed"])
        actions = np.array(line["actions"], real.action_space.dtype)
        assert sum(float(real.step(action)[1]) for action in actions) == line["return"]
    assert cli_json("corpus", "import", "corpus.jsonl") == {
        "accepted": count,
        "new": 0,
        "rejected": [],
        "version_mismatches": [],
    }


def test_an_environment_that_does_not_replay_gets_one_warning_and_no_corpus():
    result = cli("train", "toy_envs:Unseeded-v0", *sets(TINY), "--json")
    status = json.loads(result.stdout)
    assert result.stderr.count("Warning") == result.stderr.count("does not replay the same") == 1
    assert (status["state"], status["corpus"]["discoveries"]) == ("done", 0)


def test_what_an_environment_prints_goes_to_the_log():
    result = cli(
        "train", "toy_envs:Faulty-v0", *sets(TINY | {"env_kwargs.fault": "print"}), "--json"
    )
    assert json.loads(result.stdout)["state"] == "done"
    assert "chatter" not in result.stderr
    assert "chatter" in next(Path("runs/units").glob("*/last-learn/log.txt")).read_text()


def test_config_prints_a_study_file_that_reads_back():
    Path("study.yaml").write_text(cli("config", "pendulum", "--set", "learner.lr=3e-4").stdout)
    settings = cli_json("config", "study.yaml")
    assert settings == cli_json("config", "pendulum", "--set", "learner.lr=0.0003")
    assert (settings["env"], settings["learner"]["lr"]) == ("Pendulum-v1", 3e-4)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("train cartpole --set lerner.lr=1", "Did you mean 'learner.lr'"),
        ("train cartpole --set learner.lr", "KEY=VALUE"),
        ("train cartpole --seed 1 --set seed=2", "'seed' is repeated"),
        ("train cartpole --seeds 1,1", "none repeated"),
        ("train cartpole --workers 0", "workers must be"),
        ("train cartpole --name=\a", "printable characters"),
        ("train cartpole -w toy_envs.py", "as a workspace"),
        ("train absent.yaml", "no study file"),
        ("status", "no workspace"),
        ("unit run .", "no conf.yaml"),
    ],
)
def test_bad_input_exits_2_with_one_message_and_writes_nothing(words, message):
    result = cli(*words.split(), "--json", code=2)
    assert message in result.stderr
    assert (result.stdout, result.stderr.count("\n")) == ("", 1)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("evaluate --agent g3-a9", "Did you mean 'g3-a"),
        ("evaluate --agent founder", "was not kept"),
        ("evaluate --set learner.lr=1", "cannot change learner.lr"),
        ("export nowhere/agent.safetensors", "does not exist"),
        ("watch -o film.avi", "must end in .gif or .mp4"),
        ("export agent.safetensors --sampled", "ends in .onnx"),
        ("results --plot plot.txt", "End its name in .png"),
        ("corpus import absent.jsonl", "No such file"),
        ("delete absent", "no study 'absent'"),
    ],
)
def test_bad_input_to_a_workspace_exits_2(runs, words, message):
    assert message in cli(*words.split(), code=2).stderr


@pytest.mark.parametrize("words", ["--help", "status", "config keycorridor", "config cartpole"])
def test_light_commands_import_no_pytorch_in_any_process(runs, words, monkeypatch):
    Path("trap").mkdir()
    Path("trap/torch.py").write_text("open('imported', 'w').close()\nraise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(Path("trap").resolve()))
    cli(*words.split())
    assert not Path("imported").exists()
    assert subprocess.run([sys.executable, "-c", "import torch"], capture_output=True).returncode


def test_two_studies_with_awkward_names_train_in_one_workspace_at_once():
    names = ['=HYPERLINK("http://x") <b>', "../../[red]ü'; DROP TABLE studies"]
    runs = [
        start_cli("train", CORRIDOR, *sets(TINY), "--name", name, "-w", "my runs", "--json")
        for name in names
    ]
    assert [json.loads(run.communicate()[0])["name"] for run in runs] == names
    assert len(list(Path("my runs/units").glob("*/last-learn"))) == 2
    cli("results", "--csv", "table.csv", "-w", "my runs")
    rows = csv.DictReader(Path("table.csv").read_text().splitlines())
    assert {row["study"] for row in rows} == {"", f"'{names[0]}", names[1]}
    cli("delete", names[1], "-w", "my runs")
    assert len(list(Path("my runs/units").iterdir())) == 1


def test_every_step_of_the_environment_is_counted():
    status = cli_json("train", "toy_envs:Audited", *sets(TINY | {"max_episode_steps": 30}))
    counted = status["env_steps"] + status["replay_steps"] + status["eval_steps"]
    assert Path("audit.txt").read_text().count("step") == counted


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": "localhost:8765"}, "not a server's URL"),
        ({"token": "two words"}, "not a token"),
        ({"memory": "10MB"}, "at least 128 MB"),
        ({"gpu_list": "0,0"}, "twice"),
        ({"gpu_list": "999"}, "no GPU 999"),
        ({"per_gpu": 2}, "needs --gpus"),
        ({"modules": ["nowhere"]}, "no module 'nowhere'"),
        ({"folder": Path()}, "holds other files"),
    ],
)
def test_join_refuses_bad_terms_before_it_writes_anything(options, message):
    given = dict.fromkeys(("name", "cpus", "memory", "disk", "gpu_list", "per_gpu"))
    given |= {"url": "http://127.0.0.1:1", "token": "t", "folder": Path("work"), "modules": []}
    with pytest.raises(kinlore.InputError, match=message):
        make_config(**given | options)
    assert not Path("work").exists()
