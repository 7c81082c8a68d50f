"""A batch whose copies are spread over this process and its helpers."""

from collections.abc import Callable, Sequence

import numpy as np

from kinlore.base.subproc import Message, Subproc
from kinlore.base.tensors import Array
from kinlore.envs.batch import BatchEnv, EnvRecipe, Outcome, SavedState
from kinlore.envs.registry import open_real
from kinlore.envs.saved_states import saved_states_from_arrays, saved_states_to_arrays

_Request = Callable[[Array], dict[str, Array]]  # From places in a call's rows to their arguments.


class SubprocBatch(BatchEnv):
    """It gives what one process would. Rows are dealt in turn, so any block of them is shared."""

    def __init__(self, recipe: EnvRecipe, size: int, subprocs: Sequence[Subproc]) -> None:
        super().__init__(recipe, size)
        self._subprocs, self._shares = subprocs, len(subprocs) + 1
        self._own = open_real(recipe, -(-size // self._shares))
        self.snapshot_format = self._own.snapshot_format
        self._measures: dict[int, dict[str, float]] = {}
        for subproc in subprocs:
            subproc.send("open", size=self._own.size)
        for subproc in subprocs:
            subproc.receive(recipe.pulse)

    def measures(self, row: int) -> dict[str, float]:
        return self._measures[row]

    def set_observations(self, rows: Array, observations: Sequence[Array]) -> None:
        self._call("see", rows, lambda p: {str(n): part[p] for n, part in enumerate(observations)})

    def close(self) -> None:
        self._own.close()

    def _reset(self, rows: Array) -> None:
        self._call("reset", rows, lambda places: {"seeds": self.seeds[rows[places]]})

    def _step(self, rows: Array, actions: Array) -> Outcome:
        outcome = Outcome(np.zeros(len(rows)), *np.zeros((2, len(rows)), bool))
        for places, (arrays, header) in self._call("step", rows, lambda p: {"actions": actions[p]}):
            for name, column in outcome._asdict().items():
                column[places] = arrays[name]
            ended = rows[places][arrays["terminated"] | arrays["truncated"]]
            self._measures.update(zip(ended.tolist(), header["measures"], strict=True))
            self.episodes_cut += header["cut"]
        return outcome

    def _snapshot(self, row: int) -> bytes | None:
        if not self.snapshot_format:
            return None
        ((_, reply),) = self._call("bookmark", np.array([row]), lambda _: {})
        return saved_states_from_arrays(self, reply.arrays)[0].snapshot

    def _restore(self, rows: Array, snapshots: Sequence[bytes]) -> None:
        marks = [
            SavedState(
                int(self.seeds[row]), self.actions_of(row), float(self.returns[row]), snapshot
            )
            for row, snapshot in zip(rows.tolist(), snapshots, strict=True)
        ]
        self._call("restore", rows, lambda p: saved_states_to_arrays(self, [marks[i] for i in p]))

    def _call(self, call: str, rows: Array, request: _Request) -> list[tuple[Array, Message]]:
        """Return each share's places in `rows`, and its reply. The helpers are set going first."""
        inner, shares = np.divmod(rows, self._shares)
        asked = [(share, np.flatnonzero(shares == share)) for share in np.unique(shares).tolist()]
        arguments = {share: request(places) | {"rows": inner[places]} for share, places in asked}
        for share in arguments.keys() - {0}:
            self._subprocs[share - 1].send(call, arguments[share])
        replies = []
        for share, places in asked:
            if share:
                reply = self._subprocs[share - 1].receive(self.recipe.pulse)
            else:
                reply = answer(self._own, call, arguments[0])
            for index, array in enumerate(_visible(self) if call != "bookmark" else ()):
                array[rows[places]] = reply.arrays[str(index)]
            replies.append((places, reply))
        return replies


def answer(env: BatchEnv, call: str, arrays: dict[str, Array]) -> Message:
    """Do one share of a `SubprocBatch`'s call."""
    rows, reply = arrays["rows"], Message({}, {})
    if call == "bookmark":
        return Message(saved_states_to_arrays(env, [env.saved_state(int(rows[0]))]), {})
    if call == "reset":
        env.reset(rows, arrays["seeds"])
    elif call == "see":
        env.set_observations(rows, [arrays[str(n)] for n in range(len(env.observations))])
    elif call == "restore":
        env.restore(rows, saved_states_from_arrays(env, arrays))
    else:
        cut, outcome = env.episodes_cut, env.step(rows, arrays["actions"])
        measures = [env.measures(row) for row in rows[outcome.ended].tolist()]
        reply = Message(outcome._asdict(), {"measures": measures, "cut": env.episodes_cut - cut})
    reply.arrays.update({str(index): array[rows] for index, array in enumerate(_visible(env))})
    return reply


def _visible(env: BatchEnv) -> list[Array]:
    return [array for array in (*env.observations, env.masks, env.setbacks) if array is not None]
