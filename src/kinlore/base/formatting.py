"""Numbers as people read them."""

import time


def count(value: float) -> str:
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if value >= size * 0.9995:
            return f"{value / size:.3g}{suffix}"
    return f"{value:.0f}"


def number(value: float | None) -> str:
    if value is None:
        return "-"
    if abs(value) >= 100:
        return f"{value:,.1f}"
    # 1 and 100 are often a perfect score, so nothing less may look like them.
    texts = (f"{value:.{digits}g}" for digits in range(3, 8))
    return next((t for t in texts if t not in ("1", "100") or float(t) <= value), f"{value:.3g}")


def percent(fraction: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if fraction is None:
        return "-"
    share = round(100 * fraction, 9)
    if abs(round(share, 1)) in (0, 100) and abs(share) not in (0, 100):
        if 0 < share < 100:
            return "<0.1%" if share < 1 else ">99.9%"
        return f"{share:.9g}%" if abs(share) > 1 else f"{share:.1g}%"
    return f"{round(share, 1) + 0:g}%"


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h {minutes:02}m"
    return f"{minutes}m {seconds:02}s" if minutes else f"{seconds}s"


def moment(milliseconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.gmtime(milliseconds / 1000))
