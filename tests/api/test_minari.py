from pathlib import Path

import gymnasium
import minari
import numpy as np
import pytest
import toy_envs
from support import CORRIDOR, Bench, recipe_for

from kinlore.api.corpus_files import export_data_set, import_corpus, verify_file
from kinlore.api.minari_files import write_data_set
from kinlore.base.errors import InputError, WorkError
from kinlore.corpus.discovery import Discovery


@pytest.fixture(autouse=True)
def own_data_sets(monkeypatch, tmp_path):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "sets"))


def test_a_corpus_goes_out_and_comes_back():
    Bench().run()
    count, folder = export_data_set(Path("runs"), None, "corridor/found-v0")
    data = minari.load_dataset("corridor/found-v0")
    assert (data.total_episodes, list(minari.list_local_datasets())) == (count, [data.id])
    assert data[0].observations[-1] == 12
    assert (data[0].rewards.sum(), data[0].terminations[-1]) == (1, True)
    assert data.recover_environment().spec.max_episode_steps == 30
    with pytest.raises(InputError, match="exists"):
        export_data_set(Path("runs"), None, "corridor/found-v0")
    Bench(CORRIDOR, name="other")
    report = import_corpus(Path("runs"), "other", folder)
    assert (report["new"], report["rejected"]) == (count, [])


def test_pictures_and_missions_are_kept_exactly():
    name, actions = "MiniGrid-Empty-5x5-v0", np.array([[2], [1]])
    write_data_set("grid-v0", recipe_for(name), [Discovery(3, actions, 0.0)])
    (episode,), first = minari.load_dataset("grid-v0"), gymnasium.make(name).reset(seed=3)[0]
    assert (episode.observations["image"][0] == first["image"]).all()
    assert episode.observations["mission"] == [first["mission"]] * 3
    assert episode.truncations.tolist() == [False, True]


def test_nothing_is_left_of_a_failed_export_and_nothing_private_is_written():
    gymnasium.register("Locked-v0", lambda password: toy_envs.Corridor())
    recipe = recipe_for("Locked-v0", {"env_kwargs.password": "hunter2"})
    with pytest.raises(WorkError, match="no longer replays"):
        write_data_set("a-v0", recipe, [Discovery(3, np.array([[2]]), 5.0)])
    assert list(Path("sets").iterdir()) == []
    folder = write_data_set("a-v0", recipe, [Discovery(3, np.array([[2]]), 0.0)])
    assert not any(b"hunter2" in file.read_bytes() for file in folder.glob("data/*"))


def test_only_episodes_that_replay_are_accepted():
    env, episodes = gymnasium.make("Pendulum-v1"), []
    for seed, noted, options in [
        (1, 1, None),
        (2, 3, None),
        (4, None, None),
        (5, 5, {"x_init": 1}),
    ]:
        env.reset(seed=seed, options=options)
        actions = [np.array([1.5], np.float32)] * 3
        seen, rewards, ends, cuts, _ = map(list, zip(*map(env.step, actions), strict=True))
        episodes.append(
            minari.data_collector.EpisodeBuffer(
                None, noted, options, seen[:1] + seen, actions, rewards, ends, cuts, {}
            )
        )
    with pytest.warns(UserWarning):
        minari.create_dataset_from_buffers("swing-v0", episodes, env)
    verdicts = verify_file(Path("swing-v0"), "study", recipe_for("Pendulum-v1"))
    assert [each.seed for each in verdicts.proved] == [1]
    assert "return" in verdicts.reasons[1]
    assert "no seed" in verdicts.reasons[2]
    assert "options" in verdicts.reasons[3]
    with pytest.raises(InputError, match="no Minari data set"):
        verify_file(Path("swing-v1"), "study", recipe_for("Pendulum-v1"))
