import json
from pathlib import Path

import numpy as np
import pytest
from support import CORRIDOR, Bench, recipe_for

from kinlore import InputError
from kinlore.api.corpus_files import export_corpus, import_corpus, verify_file
from kinlore.api.demonstrations import read_demonstrations
from kinlore.api.results import read_results
from kinlore.config.environment import Source
from kinlore.coordinator.store import corpus_store
from kinlore.coordinator.store.study import Study
from kinlore.corpus.discovery import Discovery, unpack_discoveries

GOOD = {"env": "Corridor-v0", "seed": 1, "actions": [2] * 12, "return": 1}
RUNS, FILE = Path("runs"), Path("shown.jsonl")


def write(*lines):
    FILE.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return FILE


def give(bench, discoveries):
    with bench.workspace.database.writing() as connection:
        study = Study.by_id(bench.workspace, connection, bench.id)
        return corpus_store.add_imports(study, discoveries)


def imitated_seeds(bench):
    """Run the study, and return the seeds that each generation was shown."""
    seeds = {}
    while lease := bench.run(until=lambda lease: lease.conf.task.kind == "learn"):
        if blob := lease.conf.task.agents[0].corpus:
            shown = unpack_discoveries(bench.coordinator.get_blob(lease.attempt, blob))
            seeds[lease.conf.generation] = {discovery.seed for discovery in shown}
        bench.finish(lease)
    return list(seeds.values())


def test_every_import_is_imitated_in_turn_and_none_is_trimmed():
    settings = {"corpus.max_discoveries": 4, "population.size": 1}
    bench = Bench("CartPole-v1", settings)
    give(bench, [Discovery(seed, np.zeros((200, 1), int), 1.0) for seed in range(200)])
    turns = [seeds & set(range(200)) for seeds in imitated_seeds(bench)]
    assert set.union(*turns) == set(range(200))
    assert max(map(len, turns)) == 67
    kept = bench.read(lambda study: [d.seed for d in corpus_store.everything(study)])
    assert (kept[:200], len(kept)) == (list(range(200)), 204)


def test_imports_are_imitated_where_the_studys_own_luck_is_not():
    bench = Bench("Blackjack-v1")
    give(bench, [Discovery(7, np.zeros((1, 1), int), 1.0)])
    assert imitated_seeds(bench) == [{7}] * 3


def test_a_study_that_learned_from_imports_is_not_pooled_with_one_that_did_not():
    shown = [Discovery(1, np.full((12, 1), 2), 1.0)]
    settings = {"env_steps": 300, "population.generations": 1}
    benches = [Bench(settings=settings | {"seed": n}, name=str(n)) for n in range(3)]
    give(benches[0], shown)
    for bench in benches:
        bench.run()
    give(benches[1], shown)  # Too late to matter.
    assert [[s.name for s in group.studies] for group in read_results(RUNS, [])] == [
        ["0"],
        ["1", "2"],
    ]


@pytest.mark.parametrize(
    ("line", "reason"), [({}, "it lacks env"), (GOOD | {"return": 2}, "it claims a return of 2")]
)
def test_import_gives_up_on_a_wrong_file_and_adds_nothing(line, reason):
    bench = Bench()
    write(GOOD, *[line] * 20_000)
    with pytest.raises(InputError, match=f"999 of its first 1,000 lines .* line 2: {reason}"):
        import_corpus(RUNS, None, FILE)
    assert bench.status.corpus.discoveries == 0


def test_a_long_file_with_some_wrong_lines_is_read_to_its_end():
    write(*[GOOD, {}, {}] * 400)
    verdicts = verify_file(FILE, "study", recipe_for(CORRIDOR))
    assert (len(verdicts.proved), len(verdicts.reasons), max(verdicts.reasons)) == (400, 800, 1200)


def test_demonstrations_are_known_by_their_episodes_and_say_what_was_rejected():
    recipe, other = recipe_for(CORRIDOR), GOOD | {"actions": [0], "return": 0}
    clean = read_demonstrations(write(GOOD, other), recipe)
    untidy = read_demonstrations(write(other, [], GOOD, GOOD), recipe)
    assert (clean.digest, clean.warnings) == (untidy.digest, ())
    assert "1 of the 4 lines of shown.jsonl were rejected" in untidy.warnings[0]
    with pytest.raises(InputError, match=r"no demonstration.* line 1: it is not a JSON object"):
        read_demonstrations(write([]), recipe)
    with pytest.raises(InputError, match="plain_ppo"):
        read_demonstrations(FILE, recipe_for(CORRIDOR, {"plain_ppo": True}))


def test_a_corpus_file_has_nothing_private_and_import_uses_the_studys_own_values(
    tmp_path, monkeypatch
):
    Path("keyed_env.py").write_text(
        "import gymnasium, toy_envs\n"
        "def make(api_key, data, length):\n"
        "    assert api_key.startswith('hunter')\n"
        "    return gymnasium.make('Corridor-v0', length=length)\n"
    )
    monkeypatch.setattr("support.SOURCE", Source(folders=(str(tmp_path),)))

    def study(name, key):
        private = {"api_key": key, "data": str(tmp_path / name), "length": 12}
        settings = {f"env_kwargs.{name}": value for name, value in private.items()}
        return Bench("keyed_env:make", settings | {"description": "Osprey"}, name=name)

    give(study("mine", "hunter2"), [Discovery(1, np.full((12, 1), 2), 1.0)])
    count, left_out = export_corpus(RUNS, "mine", FILE)
    assert (count, set(left_out)) == (1, {"api_key", "data"})
    assert not any(secret in FILE.read_text() for secret in ("hunter", "Osprey", str(tmp_path)))
    study("yours", "hunter3")
    assert import_corpus(RUNS, "yours", FILE)["accepted"] == 1
