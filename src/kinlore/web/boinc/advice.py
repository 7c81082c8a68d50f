"""What a volunteer can do about a failure. `units/causes.py` has the operator's advice."""

from kinlore.units.causes import CAUSES, ENV_DIFFERS

_NOT_YOURS = "The fault is the project's, not your computer's. You need do nothing."
_HARDWARE = "Undo any overclocking, and check the computer's memory and cooling."
_RESET = "In BOINC Manager, select the project under Projects and press Reset project."
_INSTALL = "Install kinlore afresh."
# For BOINC, and for `kinlore join` where that differs.
_ADVICE = {
    "disk_full": (
        "Free some disk space, or let BOINC use more under Options, Computing preferences.",
        "Free some disk space, or start kinlore join with a larger --disk.",
    ),
    "out_of_memory": (
        "Close other programs, let BOINC use more memory under Options, Computing preferences, "
        "or take fewer tasks at once on your account page.",
        "Close other programs, or start kinlore join with a larger --memory or fewer --cpus.",
    ),
    "out_of_shared_memory": (
        "Take fewer tasks at once. In a container, give it more shared memory.",
    ),
    "too_many_open_files": ("Raise your system's limit on open files.",),
    "gpu_out_of_memory": ("Close games and other programs that use the graphics card.",),
    "gpu_unsupported": ("Update the graphics card's driver, or stop lending the card.",),
    "gpu_fault": ("Restart the computer, undo any overclocking, and check the card's cooling.",),
    "cpu_unsupported": (
        "This processor lacks instructions that the task needs. In a virtual machine, pass the "
        "processor's features through.",
    ),
    "network": ("Check your internet connection, and any proxy or firewall.",),
    "port_unavailable": ("Let the task through your firewall, or restart the computer.",),
    "missing_program": (_RESET, "Install the program that the log names."),
    "broken_install": (f"An antivirus program may have removed a file. {_RESET}", _INSTALL),
    "corrupt_file": (
        f"If it happens again, check the disk. {_RESET}",
        "If it recurs, check the disk.",
    ),
    "killed": ("Something ended the task: a person, an antivirus program, or a lack of memory.",),
    "false_result": (f"The result failed the server's checks. {_HARDWARE}",),
    ENV_DIFFERS: (_NOT_YOURS, "Get the researcher's version of the environment, and start again."),
    "interrupted": ("Nothing is wrong. The work is done again, here or elsewhere.",),
    "unknown": ("The cause is not known. If it keeps happening, tell the project's operator.",),
}


def advice_for(cause: str | None, *, boinc: bool) -> str:
    return _ADVICE.get(cause if cause in CAUSES else "unknown", (_NOT_YOURS,))[0 if boinc else -1]
