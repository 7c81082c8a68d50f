"""Why an attempt can fail, whose fault each cause is, and what to do about it."""

from typing import Literal, NamedTuple

Blame = Literal["host", "unit", "none", "unknown"]


class Cause(NamedTuple):
    blame: Blame
    advice: str


ENV_DIFFERS = "env_differs"
CAUSES = {
    "disk_full": Cause(
        "host",
        "Free space on the disk that holds the work, or raise its quota or --disk. Under BOINC, "
        "the limit is the task's own or that of the disk preferences.",
    ),
    "out_of_memory": Cause(
        "host",
        "The computer's own memory ran out, not a GPU's. Close other programs, use fewer "
        "--workers or --cpus, raise --memory, or lower population.group_size or "
        "learner.num_envs. On Windows, a larger paging file helps too. Under BOINC, allow more "
        "memory in the computing preferences.",
    ),
    "out_of_shared_memory": Cause(
        "host",
        "Shared memory (/dev/shm) ran out. Enlarge it, in Docker with --shm-size, or use fewer "
        "processes. A bus error can also mean that a mapped file was cut short or its disk lost.",
    ),
    "too_many_open_files": Cause(
        "host",
        "Raise the limit on open files (ulimit -n, or LimitNOFILE under systemd). If it recurs, "
        "look for files that the environment opens and never closes.",
    ),
    "gpu_out_of_memory": Cause(
        "host",
        "Close other programs that use the GPU, use fewer --workers, or lower "
        "population.group_size, learner.num_envs or learner.minibatch_size.",
    ),
    "gpu_unsupported": Cause(
        "host",
        "Update the GPU's driver, install a PyTorch that is built for this card, or set "
        "learner.device to cpu.",
    ),
    "gpu_fault": Cause(
        "host",
        "The GPU or its driver failed while running. Restart the computer, undo any "
        "overclocking, and check the card's cooling and power.",
    ),
    "cpu_unsupported": Cause(
        "host",
        "A package uses instructions that this processor lacks. Install a build for it, or let a "
        "virtual machine pass the processor's features through.",
    ),
    "network": Cause("host", "Check the connection, name look-up, and any proxy or firewall."),
    "port_unavailable": Cause("host", "Stop the program that has the port, or choose another."),
    "missing_program": Cause("host", "Install the program that the log names, and put it on PATH."),
    "broken_install": Cause("host", "Install kinlore and the packages that it needs afresh."),
    "corrupt_file": Cause(
        "host", "Fetch the file again or restore it from a backup. If it recurs, check the disk."
    ),
    "killed": Cause(
        "host",
        "Something outside kinlore ended the process: a person, a batch scheduler, or the system "
        "when short of memory. The system's log says which.",
    ),
    "stalled": Cause(
        "unit",
        "Find where the environment hangs, or raise stall_seconds if it is only slow. If BOINC "
        "ended it for its time limit, lower slice_seconds.",
    ),
    "device_assertion": Cause(
        "unit",
        "A check failed in code on the GPU, most often an index, action or class label that is out "
        "of range. The GPU is sound, and its later errors follow from this one. Run on the CPU, or "
        "with CUDA_LAUNCH_BLOCKING=1, to see the line.",
    ),
    "env_error": Cause("unit", "Fix the environment, wrapper or encoder, and resume the study."),
    ENV_DIFFERS: Cause(
        "none", "Get the researcher's version of the environment and its data, and start again."
    ),
    "diverged": Cause(
        "unit", "Lower learner.lr, or check the size of the rewards and observations."
    ),
    "bad_input": Cause("unit", "Fix what the message names, and resume the study."),
    "false_result": Cause(
        "host",
        "The host sent a result that its unit cannot have made. Undo any overclocking, test the "
        "memory, and install kinlore afresh.",
    ),
    "interrupted": Cause("none", "Nothing is wrong. The unit runs again, here or elsewhere."),
    "unknown": Cause("unknown", "No known cause fits. The end of the log is the best lead."),
}
