"""Formats sizes, durations, metrics and counts for display."""


def format_size(byte_count: float) -> str:
    """Return `byte_count` in decimal units, as in "1.5 GB"."""
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if byte_count >= scale:
            return f"{byte_count / scale:.{1 if byte_count < 100 * scale else 0}f} {unit}"
    return f"{byte_count:.0f} B"


def format_duration(seconds: float) -> str:
    """Return `seconds` in the two largest suitable units, as in "2 min 5 s"."""
    if seconds < 100:
        return f"{seconds:.1f} s"
    minutes, remainder = divmod(round(seconds), 60)
    return (
        f"{minutes} min {remainder} s" if minutes < 100 else f"{minutes // 60} h {minutes % 60} min"
    )


def format_metric(value: float | None) -> str:
    """Return `value` to about four significant digits, or a dash for None."""
    if value is None:
        return "–"
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return f"{value:.4f}" if 0.001 <= abs(value) < 10 or value == 0 else f"{value:#.4g}"


def format_count(number: int, noun: str, plural: str | None = None) -> str:
    """Return `number` and `noun`, or its `plural`, as in "1,200 rows"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
