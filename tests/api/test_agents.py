import json
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
import toy_envs
from support import CORRIDOR, TINY, Bench

import kinlore
from kinlore.api.agent_file import from_workspace
from kinlore.api.corpus_files import export_corpus
from kinlore.base.tensors import pack, unpack
from kinlore.corpus.jsonl import parse_lines

SPACES = list(
    zip(
        [name for name in toy_envs.OBSERVATIONS if name != "sequence"],
        [*toy_envs.ACTIONS] * 2,
        strict=False,
    )
)


def exported(env=CORRIDOR, settings=None):
    Bench(env, settings).run()
    Path("agent.safetensors").write_bytes(from_workspace(Path("runs"), None).to_bytes())
    return "agent.safetensors"


def python(program, check=True):
    Path("script.py").write_text(program)
    return subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, check=check
    )


@pytest.mark.parametrize(("observation", "action"), SPACES)
def test_every_kind_of_space_trains_exports_and_acts(observation, action):
    settings = {
        "env_kwargs.observation": observation,
        "env_kwargs.action": action,
        "env_steps": 1500,
        "population.generations": 2,
    }
    agent = kinlore.load_agent(exported("toy_envs:AnySpaces-v0", settings))
    env = toy_envs.AnySpaces(observation, action)
    assert env.action_space.contains(agent.act(env.reset(seed=1)[0]))
    assert agent.action_space == env.action_space
    assert observation == "nested" or agent.observation_space == env.observation_space
    many = gymnasium.vector.SyncVectorEnv([lambda: toy_envs.AnySpaces(observation, action)] * 2)
    actions = agent.act(many.reset(seed=1)[0], deterministic=True)
    assert many.action_space.contains(actions)
    assert np.allclose(actions[1], agent.act(env.reset(seed=2)[0], deterministic=True), atol=1e-4)
    assert export_corpus(Path("runs"), None, Path("corpus.jsonl"))
    recipe = from_workspace(Path("runs"), None).header.recipe
    assert not any(
        isinstance(line.content, str)
        for line in parse_lines(Path("corpus.jsonl").read_text(), recipe)
    )


def test_an_encoder_gets_a_nested_observation_in_its_own_structure():
    settings = {
        "env_kwargs.observation": "nested",
        "env_kwargs.action": "discrete",
        "learner.network.encoder": "toy_encoders:Nested",
    }
    agent = kinlore.load_agent(exported("toy_envs:AnySpaces-v0", settings), allow=["toy_encoders"])
    assert agent.act(toy_envs.OBSERVATIONS["nested"].sample()) in (5, 6, 7)


def test_hidden_sizes_and_the_activation_survive_export():
    network = {"learner.network.hidden": [5, 6, 7], "learner.network.activation": "elu"}
    layers = list(kinlore.load_agent(exported(settings=network))._policy.hidden)
    assert [layer.weight.shape[1] for layer in layers[::2]] == [5, 6, 7]
    assert {type(layer) for layer in layers[1::2]} == {torch.nn.ELU}


def test_an_export_holds_its_normalisers_and_acts_the_same_in_a_new_process():
    file = exported("Pendulum-v1")
    assert unpack(Path(file).read_bytes())[0]["network/encoder.parts.0.moments.variance"][2] > 2
    observations = np.random.default_rng(0).normal(size=(5, 3)).tolist()
    agent = kinlore.load_agent("runs")
    agent.reset(seed=3)
    expected = [float(agent.act(observation)[0]) for observation in observations]
    program = f"""import kinlore
agent = kinlore.load_agent({file!r})
agent.reset(seed=3)
agent.make_env().reset()
print([float(agent.act(observation)[0]) for observation in {observations}])"""
    assert json.loads(python(program).stdout) == expected


def test_act_samples_unless_told_otherwise_and_obeys_a_mask():
    agent = kinlore.load_agent(exported())
    assert len({agent.act([1.0]) for _ in range(200)}) > 1
    assert len({agent.act([1.0], deterministic=True) for _ in range(20)}) == 1
    assert {agent.act([1.0], mask=[1, 0, 0]) for _ in range(50)} == {0}
    for observation, mask, message in [
        ([1.0], [0, 0, 0], "no legal action"),
        ([1.0], [1], "needs 3"),
        ([1, 2], None, "shape"),
    ]:
        with pytest.raises(kinlore.InputError, match=message):
            agent.act(observation, mask=mask)


@pytest.mark.parametrize(
    ("env", "place"), [("toy_envs:Masked-v0", "action_mask"), ("Taxi-v4", 'info."action_mask".')]
)
def test_an_agent_that_learned_with_masks_does_not_act_without_one(env, place):
    agent = kinlore.load_agent(exported(env, {"corpus.enabled": False}), allow=["toy_envs"])
    with pytest.raises(kinlore.InputError, match=f"mask=.*{place}"):
        agent.act(agent.make_env().reset(seed=0)[0])


def test_act_runs_on_one_thread_and_leaves_the_callers_count():
    agent, counts = kinlore.load_agent(exported(), allow=["toy_envs"]), set()
    torch.set_num_threads(3)
    choose = agent._policy.head.choose
    agent._policy.head.choose = lambda *a: counts.add(torch.get_num_threads()) or choose(*a)
    agent.act(agent.make_env().reset()[0])
    after = torch.get_num_threads()
    torch.set_num_threads(1)
    assert (counts, after) == ({1}, 3)


def test_a_file_imports_nothing_that_the_caller_did_not_allow():
    file = exported(settings={"learner.network.encoder": "toy_encoders:Flat"})
    assert b"user_code" not in Path(file).read_bytes()
    program = f"""import sys, kinlore
for allow in ([], ["toy_encoders"]):
    try:
        kinlore.load_agent({file!r}, allow=allow).make_env()
    except kinlore.InputError as error:
        print(str(error).split("pass ")[1], [name for name in sys.modules if "toy_" in name])"""
    assert python(program).stdout.splitlines() == [
        "allow=['toy_encoders'] to load_agent. []",
        "allow=['toy_encoders', 'toy_envs'] to load_agent. ['toy_encoders']",
    ]


def test_a_wrong_file_is_refused_with_its_cause():
    arrays, header = unpack(Path(exported()).read_bytes())
    Path("newer").write_bytes(pack(arrays, header | {"format": 99}))
    Path("pickle").write_bytes(b"\x80\x04N.")
    for file, message in {
        "newer": "format version 99",
        "pickle": "not a safetensors",
        "absent": "No such file",
    }.items():
        with pytest.raises(kinlore.InputError, match=message):
            kinlore.load_agent(file)


def test_a_script_needs_no_main_guard_and_may_register_an_importable_class():
    program = f"""import gymnasium, kinlore, sys, toy_envs
print("started")
gymnasium.register("Mine-v0", toy_envs.Corridor, max_episode_steps=9, kwargs={{"length": 3}})
result = kinlore.train("Mine-v0", settings={TINY})
print(result.state, result.generation, result.best.scores["length"] <= 9, "torch" in sys.modules)"""
    assert python(program).stdout == "started\ndone 3 True False\n"
    assert (
        python("import kinlore; print(kinlore.load_agent().make_env().unwrapped.length)").stdout
        == "3\n"
    )


@pytest.mark.parametrize("entry_point", ["Mine", "'__main__:Mine'", "lambda: Mine()"])
def test_an_environment_that_only_main_defines_is_refused_with_the_fix(entry_point):
    program = f"""import gymnasium, kinlore, toy_envs
class Mine(toy_envs.Corridor): pass
gymnasium.register("Mine-v0", {entry_point})
kinlore.train("Mine-v0")"""
    message = python(program, check=False).stderr.splitlines()[-1]
    assert all(text in message for text in ("InputError", "__main__", "my_env.py"))
    assert not Path("runs").exists()


def test_train_works_as_in_a_notebook_with_a_running_loop_and_no_real_streams():
    program = f"""import asyncio, io, sys, kinlore
async def cell():
    sys.stdout = sys.stderr = io.StringIO()
    result = await asyncio.to_thread(kinlore.train, "CartPole-v1", settings={TINY}, workers=1)
    print(result.state, "generation 3/3" in sys.stderr.getvalue(), file=sys.__stdout__)
asyncio.run(cell())"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"done True\n"


def test_importing_any_module_starts_nothing():
    program = """import importlib, pkgutil, psutil, threading, kinlore
for module in pkgutil.walk_packages(kinlore.__path__, "kinlore."):
    importlib.import_module(module.name)
print(psutil.Process().children(), threading.active_count())"""
    assert python(program).stdout.endswith("[] 1\n")


def test_each_row_of_a_batch_has_its_own_memory():
    agent = kinlore.load_agent(
        exported("Pendulum-v1", {"learner.network.memory": 8, "env_steps": 600})
    )
    seen = np.ones((3, 3))
    first = agent.act(seen, deterministic=True)
    agent.reset(rows=[False, True, False])
    assert (agent.act(seen, deterministic=True) == first).ravel().tolist() == [False, True, False]
    with pytest.raises(kinlore.InputError, match="remembers 3 episodes, but got 2"):
        agent.act(seen[:2])
    with pytest.raises(kinlore.InputError, match="rows must"):
        agent.reset(rows=[3])
