"""Train the fixed suite, and time it."""

import tempfile
import time

from kinlore.api.supervised.manager import DataPipelineManager
from kinlore.api.supervised.pricing import Hardware, SuiteRun, Timed
from kinlore.base.errors import WorkError
from kinlore.base.platform import resources, system
from kinlore.learn.supervised import suite
from kinlore.worker.host_info import describe_system, gpu_named, package_versions


def run_suite(price: float | None, device: str, workers: int | None, quick: bool) -> SuiteRun:
    """It has a workspace of its own, so that no earlier run can shorten it."""
    training, held_out, epochs = suite.make_data(quick)
    workers = workers or system.usable_cores()
    with tempfile.TemporaryDirectory(prefix="kinlore-") as scratch:
        manager = DataPipelineManager(training, held_out, workspace=scratch)
        for name, model in suite.make_models().items():
            manager.add_model(name, model, epochs=epochs, lr=suite.LR, batch_size=suite.BATCH_SIZE)
        began = time.perf_counter()
        report = manager.run(workers, device=device)
        seconds = time.perf_counter() - began
    if failed := [result for result in report.values() if result.error]:
        raise WorkError(f"{len(failed)} models failed, so the run has no score. {failed[0].error}")
    hardware = Hardware(
        processor=resources.processor_name(),
        cores=system.usable_cores(),
        memory=resources.memory()[0],
        system=describe_system(),
        device=device if device == "cpu" else gpu_named(device).name,
        workers=workers,
        torch=package_versions()["torch"],
    )
    return SuiteRun(
        suite=f"v{suite.VERSION}{'-quick' * quick}",
        hardware=hardware,
        price_usd=price,
        total_seconds=seconds,
        models=[Timed.model_validate(result, from_attributes=True) for result in report.values()],
    )
