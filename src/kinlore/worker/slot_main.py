"""Where a slot's process begins."""

import faulthandler
import gc

from kinlore.base.platform import system

if __name__ == "__main__":
    gc.disable()  # Until it serves: imports make many objects, and little garbage.
    system.die_with_parent()
    faulthandler.enable()
    from kinlore.worker.slot_program import SlotProgram

    SlotProgram().serve()
