"""Stall limits for tests, which must hold on a machine of any speed."""

NO_STALL = 3600


def stalled(run, place):
    """Return the report of a hang in `place` from `run(stall_seconds)`.

    A short limit is quick, but a busy machine can reach it before the hang. So it is lengthened.
    """
    for seconds in (2, 10, 60):
        if place in (report := run(seconds)):
            assert f"no progress for {seconds} seconds" in report, report
            return report
    raise AssertionError(report)
