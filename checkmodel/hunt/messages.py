"""What passes between a hunt's coordinator and its workers, as JSON."""

from __future__ import annotations

from dataclasses import dataclass, field

from checkmodel.values.results import Notice, Result, SideSummary


@dataclass(frozen=True)
class Corpus:
    """All that decides which model an index stands for."""

    seed: int
    idioms: list[list[str]]  # the name and the text of each
    operators: list[str]  # a model must have one of them, if there are any


@dataclass(frozen=True)
class Survey:
    """The two sides, as the machine that runs them sees them."""

    reference: SideSummary
    test: SideSummary
    warnings: list[Notice]
    is_slow: bool  # whether a side builds files
    has_device: bool
    has_8_bits: bool
    quantises: bool  # whether the flags ask for float products in 8 bits
    doubts: list[str]  # that these are the sides that the user means


@dataclass(frozen=True)
class Search:
    first: int  # of the indices to choose from
    indices: int
    most_models: int
    batch: int  # graphs in one model
    aversions: dict[str, float]  # by feature, the chance that a case with it is passed over
    known: list[str]  # the symptoms that are a finding or a lead already
    tried: dict[
        str, list[int]
    ]  # in the latest searches, by their first index, so that workers do not repeat each other


@dataclass(frozen=True)
class Lead:
    """An alarm that may be worth a diagnosis. Leads with one `key` are probably one bug."""

    index: int
    key: str
    is_silent: bool
    symptom: str
    is_telling: bool  # whether that alone says which bug it is
    operators: list[str]
    features: list[str]  # to avoid, if it is nothing new
    cost: float  # in plain models


@dataclass(frozen=True)
class SearchResult:
    counts: dict[str, int] = field(default_factory=dict)  # by the fields of HuntTotals
    useful: dict[str, float] = field(default_factory=dict)  # by feature
    wasted: dict[str, float] = field(default_factory=dict)
    lacking: list[str] = field(default_factory=list)  # the features of unsupported models
    tried: list[int] = field(default_factory=list)  # digests of edits, each with where it was made
    dismissed: dict[str, int] = field(default_factory=dict)
    leads: list[Lead] = field(default_factory=list)
    obstacles: list[str] = field(default_factory=list)  # at most one


@dataclass(frozen=True)
class Examination:
    """A finding, or why the case is none. With a signature and no result, it is one more case of that finding."""

    dismissal: str = ""
    detail: str = ""
    is_open: bool = False  # nothing explains its alarm
    is_out_of_time: bool = False
    signature: str = ""
    idiom: str = ""
    differences: list[str] = field(default_factory=list)
    result: Result | None = None
    files: dict[str, str] = field(default_factory=dict)  # of the reproducer, in base64
    model: str = ""  # the case itself, as text
    was_compared: bool = False
    was_on_device: bool = False
    was_quantised: bool = False
