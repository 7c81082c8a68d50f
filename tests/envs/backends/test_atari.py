import json
import subprocess
import sys

import ale_py
import gymnasium
import numpy as np
import pytest
from support import cli, cli_json, recipe_for, sets

import kinlore
from kinlore.envs.make import make_env
from kinlore.envs.registry import open_batch
from kinlore.envs.standalone import as_published, as_recorded, make_standalone
from kinlore.envs.sticky import as_played

gymnasium.register_envs(ale_py)


@pytest.mark.parametrize("game", ["MontezumaRevenge", "Pong", "Qbert", "Tetris"])
def test_a_used_or_restored_emulator_matches_a_fresh_stock_one(game):
    name, rng = f"ALE/{game}-v5", np.random.default_rng(0)
    env, stock = open_batch(recipe_for(name), 2), gymnasium.make(name, repeat_action_probability=0)
    env.reset(env.rows, [1, 2])
    for _ in range(50):
        env.step(env.rows, env.actions.random(rng, 2, None))
    env.reset(env.rows[:1], [3])
    stock.reset(seed=3)
    for _ in range(100):
        env.restore(env.rows[1:], [env.saved_state(0)])
        action = env.actions.random(rng, 1, None)
        rewards = env.step(env.rows, np.repeat(action, 2, axis=0)).rewards
        assert (rewards == stock.step(int(action[0, 0]))[1]).all()
        for console in env._consoles.values():
            assert (console.ale.getRAM() == stock.unwrapped.ale.getRAM()).all()


def test_the_game_that_a_user_gets_shows_what_the_agent_trained_on():
    recipe = recipe_for("ALE/Breakout-v5", {"atari.sticky_actions": 0, "atari.noop_frames": 0})
    env, game = open_batch(recipe, 1), make_env(recipe.settings, recipe.source)
    env.reset(env.rows, [0])
    seen, lives_lost = game.reset(seed=0)[0], 0
    for _ in range(80):
        assert seen.shape == (4, 84, 84) and (seen == env.observations[0][0]).all()
        seen = game.step(1)[0]
        env.step(env.rows, np.ones((1, 1), int))
        lives_lost += env.setbacks[0]
    assert lives_lost == 5 - game.step(0)[4]["lives"] > 0


def test_a_policy_meets_sticky_actions_and_no_ops_and_the_executed_actions_are_recorded():
    env, rng = open_batch(recipe_for("ALE/Pong-v5"), 1), np.random.default_rng(0)
    env.reset(env.rows, [5])
    asked = np.arange(400) % 5 + 1
    for action in asked:
        env.step(env.rows, as_played(env, env.rows, np.array([[action]]), rng.random(1)))
    executed = env.actions_of(0)[:, 0]
    stuck = np.flatnonzero(executed != asked)[5:]
    assert (executed[:5] == 0).all()
    assert (executed[stuck] == executed[stuck - 1]).all()
    assert 0.18 < len(stuck) / 400 < 0.32


def test_a_published_score_is_of_the_stock_game_with_its_own_sticky_actions():
    recipe = as_published(recipe_for("ALE/Breakout-v5", {"max_episode_steps": 50}))
    env, stock = open_batch(recipe, 1), gymnasium.make("ALE/Breakout-v5")
    rng = np.random.default_rng(0)
    for seed in (1, 2):
        env.reset(env.rows, [seed])
        stock.reset(seed=seed)
        for _ in range(100):
            action = env.actions.random(rng, 1, None)
            outcome = env.step(env.rows, as_played(env, env.rows, action, np.zeros(1)))
            assert [each[0] for each in outcome] == list(stock.step(int(action[0, 0]))[1:4])
            assert (env.instance(0).console.ale.getRAM() == stock.unwrapped.ale.getRAM()).all()


def test_the_emulator_s_own_limit_can_be_raised():
    recipe = recipe_for("ALE/Pong-v5", {"max_episode_steps": 30_000})
    env = open_batch(recipe, 1)
    env.reset(env.rows, [0])
    for console in (env._consoles[0], make_standalone(recipe).unwrapped.console):
        assert console.ale.getInt("max_num_frames_per_episode") == 120_000


def test_fire_is_pressed_at_the_start_and_after_a_lost_life():
    atari = {"sticky_actions": 0, "noop_frames": 0, "fire_on_reset": True, "episodic_life": True}
    recipe = recipe_for("ALE/Breakout-v5", {f"atari.{key}": value for key, value in atari.items()})
    env, game = open_batch(recipe, 1), make_standalone(recipe)
    env.reset(env.rows, [0])
    right = np.array([[3]])
    while not env.step(env.rows, as_played(env, env.rows, right, np.ones(1))).ended[0]:
        assert env.lengths[0] < 1000  # Without FIRE, no ball is served.
    executed = "".join(map(str, env.actions_of(0)[:, 0]))
    assert executed.startswith("123") and executed.count("30123") == 4
    game.reset(seed=0)
    assert [game.step(3)[2] for _ in range(executed.count("3"))][-2:] == [False, True]
    exact = make_standalone(as_recorded(recipe))
    exact.reset(seed=0)
    assert [exact.step(int(action))[2] for action in executed][-2:] == [False, True]


def test_wrappers_or_other_arguments_give_the_stock_environment():
    facts = recipe_for("ALE/Pong-v5", {"env_kwargs.obs_type": "ram"}).facts
    assert (facts.atari, facts.parts[0].shape) == (False, (128,))
    assert facts.episode_limit == 27_000


def test_the_stock_environment_s_limit_on_frames_can_be_raised():
    kwargs = {"obs_type": "ram", "max_num_frames_per_episode": 40}
    recipe = recipe_for("ALE/Pong-v5", {"env_kwargs": kwargs, "max_episode_steps": 15})
    game = make_standalone(recipe)
    game.reset(seed=0)
    assert [game.step(0)[3] for _ in range(15)].index(True) == 14


@pytest.mark.parametrize("kwargs", [{"mode": 99}, {"repeat_action_probability": "often"}])
def test_a_wrong_game_argument_is_named(kwargs):
    with pytest.raises(kinlore.InputError, match=next(iter(kwargs))):
        recipe_for("ALE/Pong-v5", {"env_kwargs": kwargs})


def test_without_the_extra_the_error_says_how_to_install_it():
    program = (
        "import sys; sys.modules['ale_py'] = None\n"
        "from kinlore.config.environment import Source\n"
        "from kinlore.config.settings import EnvSettings\n"
        "from kinlore.envs.make import make_env\n"
        "make_env(EnvSettings(env='ALE/Pong-v5'), Source())"
    )
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert "kinlore[atari]" in error and "pip install" in error


def test_a_study_with_memory_and_novelty_gives_discoveries_that_replay_and_an_agent(tmp_path):
    settings = {
        "env_steps": 2400, "max_episode_steps": 60, "corpus.scout_share": 0.9,
        "population.size": 2, "population.generations": 1, "population.eval_episodes": 1,
        "learner.num_envs": 2, "learner.epochs": 1, "learner.network.memory": 8,
        "learner.novelty.enabled": True, "learner.network.hidden": [16],
    }  # fmt: skip
    status = cli_json("train", "AsterixNoFrameskip-v4", *sets(settings), "--workers", 1)
    assert (status["env"], status["state"]) == ("ALE/Asterix-v5", "done")
    cli("corpus", "export", "corpus.jsonl")
    lines = [json.loads(line) for line in (tmp_path / "corpus.jsonl").read_text().splitlines()]
    assert lines
    for line in lines[-3:]:
        stock = gymnasium.make(line["env"], **line["env_kwargs"])
        stock.reset(seed=line["seed"])
        assert sum(stock.step(action)[1] for action in line["actions"]) == line["return"]
        assert line["env_version"].startswith("ale-py ")
    old = lines[0] | {"env_version": "ale-py 0.1", "return": 999}
    (tmp_path / "old.jsonl").write_text(f"{json.dumps(old)}\n{json.dumps(lines[0])}")
    report = cli_json("corpus", "import", "old.jsonl")
    assert (report["accepted"], report["version_mismatches"]) == (1, [1])
    assert report["rejected"][0]["reason"].startswith("version mismatch")
    cli("export", "agent.safetensors")
    agent = kinlore.load_agent("agent.safetensors")
    game = agent.make_env("rgb_array")
    assert game.step(agent.act(game.reset(seed=0)[0]))[0].shape == (4, 84, 84)
    assert game.render().shape == (210, 160, 3)
