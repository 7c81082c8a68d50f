"""`watch` and `export`."""

import contextlib
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from kinlore.base.errors import InputError
from kinlore.cli.options import (
    DEFAULT_WORKSPACE,
    AgentName,
    AsJson,
    EpisodeSeed,
    File,
    StudyName,
    WorkspaceDir,
)
from kinlore.cli.output import emit, say


def watch(
    output: Annotated[
        Path, Option("-o", "--output", metavar="FILE", help="Where to write: .gif or .mp4.")
    ] = Path("agent.gif"),
    episodes: Annotated[int, Option(metavar="N", min=1, max=100, help="How many episodes.")] = 1,
    agent: AgentName = None,
    discovery: Annotated[
        int | None, Option(metavar="N", min=1, max=2**62, help="Replay this discovery instead.")
    ] = None,
    seed: EpisodeSeed = None,
    study: StudyName = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Record an agent at play, as an animated GIF or an MP4 video."""
    from kinlore.api.agent_file import from_workspace, read_discovery
    from kinlore.base.extras import require_extra
    from kinlore.base.formatting import number
    from kinlore.base.outputs import check_output, write_output

    if output.suffix.lower() not in (".gif", ".mp4"):
        raise InputError(f"watch writes a GIF or an MP4, so {output} must end in .gif or .mp4.")
    if video := output.suffix.lower() == ".mp4":
        require_extra("video", "Writing MP4")
    check_output(output, "video" if video else "recording")
    if discovery and (agent or seed is not None or episodes > 1):
        raise InputError("A discovery has its own seed and actions: give --discovery alone.")
    with contextlib.redirect_stdout(sys.stderr):  # The environment may print.
        from kinlore.api.recording import record, record_discovery

        if discovery:
            recording = record_discovery(*read_discovery(workspace, study, discovery), video=video)
        else:
            saved = from_workspace(workspace, study, agent)
            recording, agent = record(saved, episodes, seed, video=video), saved.header.agent
    write_output(output, "video" if video else "recording", recording.data)
    earned = ", ".join(map(number, recording.returns))
    text = f"Wrote {output}: {agent or f'discovery {discovery}'} earned {earned}."
    emit({"file": str(output), "agent": agent, "returns": recording.returns}, text, as_json)


def export(
    file: File,
    schedule: Annotated[
        bool, Option("--schedule", help="Write its line's hyperparameters as CSV instead.")
    ] = False,
    sampled: Annotated[
        bool, Option("--sampled", help="An ONNX model samples, from noise that you give it.")
    ] = False,
    agent: AgentName = None,
    study: StudyName = None,
    workspace: WorkspaceDir = DEFAULT_WORKSPACE,
    as_json: AsJson = False,
) -> None:
    """Write an agent as one safetensors file, for kinlore.load_agent, or as FILE.onnx."""
    from kinlore.api.agent_file import for_export, open_study
    from kinlore.api.tables import schedule_csv
    from kinlore.base.outputs import write_output
    from kinlore.config.sharing import describe_left_out

    as_onnx = file.suffix.lower() == ".onnx" and not schedule
    if sampled and not as_onnx:
        raise InputError("--sampled is for a FILE that ends in .onnx.")
    if schedule:
        with open_study(workspace, study) as opened:
            write_output(file, "schedule", schedule_csv(opened, agent))
        emit({"file": str(file)}, f"Wrote the schedule of hyperparameters to {file}.", as_json)
        return
    saved = for_export(workspace, study, agent)
    if as_onnx:
        from kinlore.api.onnx_file import export_onnx

        with contextlib.redirect_stdout(sys.stderr):  # The user's encoder may print.
            inputs = export_onnx(saved, file, sampled=sampled)
        text = f"Wrote {saved.header.agent} to {file}. Its inputs are {', '.join(inputs)}."
        emit({"file": str(file), "agent": saved.header.agent, "inputs": inputs}, text, as_json)
        return
    write_output(file, "agent", saved.to_bytes())
    left_out = saved.shared.left_out
    say("The file leaves out the study's description and this computer's folders.")
    if left_out:
        say(f"{describe_left_out(left_out)} The agent's make_env takes them as arguments.")
    text = f"Wrote {saved.header.agent} to {file}. Load it with kinlore.load_agent({str(file)!r})."
    if saved.header.settings.designs:
        text = f"Wrote the model of proposals to {file}. 'train --from' gives it to new problems."
    emit({"file": str(file), "agent": saved.header.agent, "left_out": left_out}, text, as_json)
