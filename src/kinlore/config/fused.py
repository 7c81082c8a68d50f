"""Which studies take the fused CPU path. It follows from the study alone, never from timing."""

from kinlore.config.environment import EnvFacts
from kinlore.config.settings import Learner

# Past these, PyTorch's matrix products make better use of the CPU's cache.
_WIDEST_LAYER, _MOST_INPUTS_OR_OUTPUTS = 512, 4096


def why_not_fused(learner: Learner, facts: EnvFacts) -> str | None:
    """Say why the study needs PyTorch even on a CPU, if it does."""
    shape, action = learner.network, facts.action
    inputs = sum(sum(p.choices()) if p.kind == "discrete" else p.width for p in facts.parts)
    outputs = action.width if action.continuous else sum(action.choices())
    types = {part.kept_as for part in facts.parts if part.kind == "vector"}
    reasons = {
        f"it learns by {learner.algorithm}": not learner.traits.fused_trainer,
        "it has an encoder of its own": shape.encoder,
        "it sees images": facts.has("image"),
        "its network has memory": shape.memory,
        "it rewards novelty": learner.novelty.enabled,
        f"it computes in {learner.precision}": learner.precision not in ("auto", "float32"),
        f"a layer is wider than {_WIDEST_LAYER}": max(shape.hidden, default=0) > _WIDEST_LAYER,
        f"it has over {_MOST_INPUTS_OR_OUTPUTS:,} inputs or outputs": (
            max(inputs, outputs) > _MOST_INPUTS_OR_OUTPUTS
        ),
        "its observations are wider than float64": types - {None, "float32", "float64"},
    }
    return next((reason for reason, holds in reasons.items() if holds), None)
