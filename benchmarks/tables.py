"""Markdown for the results."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] + ["--:"] * (len(header) - 1), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def size(count: float) -> str:
    return f"{figure(count / 1e6)} MB" if count >= 1e6 else f"{figure(count / 1e3)} KB"


def against(value: float, target: float | None) -> str:
    """Show a result beside the most that it may be."""
    shown = f"{value:.2f}" if value >= 0.095 else f"{value:.2g}"
    if target is None:
        return shown
    return f"{shown} ({target:.3g})" if value <= target else f"**{shown} ({target:.3g}), missed**"
