"""Alternates between the subjects of a comparison."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

Subject = TypeVar("Subject")
Figure = TypeVar("Figure")


@dataclass(frozen=True)
class Plan:
    """What to measure, and for how long."""

    binary: Path
    runs: int
    seconds: int

    def __str__(self) -> str:
        return f"the median of {self.runs} runs of {self.seconds} s, ± half their range"

    def alternate(
        self, subjects: Sequence[Subject], run: Callable[[Subject], Figure]
    ) -> list[list[Figure]]:
        """Returns each subject's figures. The order rotates, so that drift favours none."""
        figures: list[list[Figure]] = [[] for _ in subjects]
        for first in range(self.runs):
            for turn in range(first, first + len(subjects)):
                figures[turn % len(subjects)].append(run(subjects[turn % len(subjects)]))
        return figures
