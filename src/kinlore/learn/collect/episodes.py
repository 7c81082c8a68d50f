"""Episodes that are under way, as part of an agent's checkpoint."""

from collections.abc import Mapping

from kinlore.base.tensors import Array
from kinlore.corpus.discovery import Discovery
from kinlore.corpus.replay import replay_in_place
from kinlore.envs.batch import BatchEnv
from kinlore.envs.saved_states import saved_states_from_arrays, saved_states_to_arrays


def save_episodes(env: BatchEnv, rows: Array) -> dict[str, Array]:
    arrays = saved_states_to_arrays(env, [env.saved_state(row) for row in rows.tolist()])
    if env.snapshot_format:  # A snapshot does not bring the screen back.
        arrays |= {f"seen/{index}": part[rows] for index, part in enumerate(env.observations)}
    if env.recipe.settings.atari.fire_on_reset:
        arrays["last_setbacks"] = env.last_setbacks[rows]
    return arrays


def resume_episodes(env: BatchEnv, rows: Array, arrays: Mapping[str, Array]) -> Array:
    """Put each row back where it was. Return the rows for which that failed."""
    saved_states = saved_states_from_arrays(env, arrays)
    if all(saved_state.snapshot for saved_state in saved_states):
        env.restore(rows, saved_states)
        env.set_observations(rows, [arrays[f"seen/{n}"] for n in range(len(env.observations))])
        env.last_setbacks[rows] = arrays.get("last_setbacks", 0)
        return rows[:0]
    paths = [Discovery(b.seed, b.actions, b.total) for b in saved_states]
    traces = replay_in_place(env, paths, first_row=int(rows[0]))
    return rows[[trace.ended or trace.problem is not None for trace in traces]]
