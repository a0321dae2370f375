"""Chains of steps, as plain values that a saved reference can hold."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Course:
    """One chain of steps, which is one input set of its check."""

    name: str
    sizes: str
    values: str
    runs: int
    prompt_runs: int = 1  # more, where a model takes its prompt a token at a time
    is_added: bool = False
    is_drawn: bool = True
    is_numbered: bool = True  # otherwise it is a lone run on an empty state, and no step of the report
    is_padded: bool = False
    twins: list[str] = field(default_factory=list)  # for a padded batch, the chains that have its rows alone

    def step(self, run: int) -> int:
        return max(0, run - self.prompt_runs + 1)

    @property
    def steps(self) -> int:
        return self.step(self.runs - 1) + 1


@dataclass(frozen=True)
class SavedSteps:
    state: dict[str, str]  # each output that is fed back, with its input
    courses: list[Course]
    offsets: list[int]  # of each in the file
    follow_sets: bool  # otherwise the reference's one input set is only their first step
    not_reached: list[str] = field(default_factory=list)
    hidden: float = 0.0  # what stands for padding in a decoder's mask
