"""Markdown tables, printed as their rows are measured."""

import math
from collections.abc import Sequence
from statistics import median


def heading(*names: str) -> None:
    row(*names)
    row("---", *("---:" for _ in names[1:]))


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def spread(figures: Sequence[float], places: int = 0) -> str:
    """Formats the median, and half the range as a percentage of it."""
    if not figures:
        return "-"
    middle = median(figures)
    return f"{middle:,.{places}f} ±{(max(figures) - min(figures)) / 2 / (middle or 1):.0%}"


def tail(figures: Sequence[float], places: int = 1) -> list[str]:
    """Formats the median, the 90th percentile and the worst."""
    ranked = sorted(figures)
    chosen = (median(ranked), ranked[math.ceil(len(ranked) * 0.9) - 1], ranked[-1])
    return [f"{figure:.{places}f}" for figure in chosen]
