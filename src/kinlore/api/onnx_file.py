"""Export an agent as ONNX."""

from pathlib import Path

from kinlore.api.agent_file import SavedAgent
from kinlore.api.agent_inputs import input_names
from kinlore.base.errors import InputError
from kinlore.base.extras import require_extra
from kinlore.base.outputs import check_output, write_output


def export_onnx(saved: SavedAgent, file: Path, *, sampled: bool = False) -> list[str]:
    """Return the names of the model's inputs."""
    require_extra("onnx", "Writing ONNX")
    check_output(file, "onnx")
    header, recipe = saved.header, saved.header.recipe
    if header.settings.designs:
        raise InputError("A design study has no agent that plays, so it has no ONNX form.")
    from kinlore.learn.onnx_graph import to_onnx

    notes = {"env": header.settings.env, "study": header.study, "agent": header.agent}
    model = to_onnx(recipe, saved.network, input_names(recipe.facts.parts), notes, sampled=sampled)
    write_output(file, "onnx", model.SerializeToString())
    return [each.name for each in model.graph.input]
