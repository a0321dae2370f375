"""What a hunt does next: search further, or examine a lead."""

from __future__ import annotations

import math
from collections import Counter, deque
from dataclasses import dataclass, field
from typing import NamedTuple

from checkmodel.hunt.messages import Examination, Lead, Search, SearchResult, Survey
from checkmodel.hunt.steering import Steering, add

_INDICES, _MODELS = 2000, 100  # that one search may choose from, and may run
_FIRST_BATCH, _LARGEST_BATCH = 16, 32
_MODELS_FOR_A_SPLIT = 4  # a build that fails ends early, so this many splits cost less than smaller batches
_MOST_TRIES = 3  # of leads with one key, if they keep being dismissed
_SEARCHES_FOR_A_DIAGNOSIS = 3  # how long one is taken to last, until some have been made
_SHARE_OF_SEARCHING, _SHARE_IF_SLOW = 0.45, 0.6  # of all the time, however many alarms wait
_MOST_SECONDS_AHEAD = 60  # that are kept for one more search and its alarm, however slow the compiler


@dataclass
class Trail:
    """The leads with one key and one sort of symptom."""

    waiting: list[Lead] = field(default_factory=list)
    tries: int = 0
    is_busy: bool = False
    open_lead: Lead | None = None  # one that was examined, and is neither a finding nor explained
    signature: str | None = None
    hits: int = 0  # not yet in the findings


class _Culprit(NamedTuple):
    symptom: str
    operators: set[str]
    signature: str


class Planner:
    def __init__(self, survey: Survey, jobs: int, most_models: int | None) -> None:
        self.steering, self._jobs, self._is_slow = Steering(), jobs, survey.is_slow
        self._trails: dict[tuple[str, bool], Trail] = {}
        self._batch = _FIRST_BATCH if survey.is_slow else 1
        self._next_index, self._models_left = 0, math.inf if most_models is None else most_models
        self._seconds = {"searching": 0.0, "examining": 0.0}
        self._searched = self._examined = 0
        self._longest_search = 0.0
        self._culprits: list[_Culprit] = []
        self._tried: deque[tuple[str, list[int]]] = deque(maxlen=3 * jobs)

    @property
    def _waiting(self) -> list[Lead]:
        """One for each trail that has had no verdict, the most promising first."""
        trails = [trail for trail in self._trails.values() if trail.waiting and not trail.signature]
        return [trail.waiting[0] for trail in sorted(trails, key=lambda t: (t.tries, self._rank(t.waiting[0])))]

    @property
    def unsettled(self) -> list[Lead]:
        """One for each trail that may hide a bug: it had no examination, or one that explained nothing."""
        trails = (trail for trail in self._trails.values() if not trail.signature)
        return [lead for trail in trails if (lead := trail.open_lead if trail.tries else trail.waiting[0])]

    def _rank(self, lead: Lead) -> tuple[bool, int]:
        """A slow compiler may have more alarms than there is time for, and a small model is the quickest to reduce."""
        return (bool(self.lookalikes(lead)), len(lead.operators)) if self._is_slow else (not lead.is_silent, 0)

    def lookalikes(self, lead: Lead) -> dict[str, list[str]]:
        """The findings with its symptom whose guilty operators it has, with those. A quick backend knows better."""
        return {
            found.signature: sorted(found.operators)
            for found in (self._culprits if self._is_slow else ())
            if found.symptom == lead.symptom and found.operators.issubset(lead.operators)
        }

    def _settle_repeats(self) -> None:
        """The same words from the same operators are the same bug. Wrong values say too little for that."""
        for lead in self._waiting:
            if not lead.is_silent and not self._trail_of(lead).is_busy:
                self._trail_of(lead).signature = next(iter(self.lookalikes(lead)), None)

    def _trail_of(self, lead: Lead) -> Trail:
        return self._trails.setdefault((lead.key, lead.is_silent), Trail())

    def next_step(self, seconds_left: float) -> Lead | Search | None:
        """Searching stops while there is still time to examine what it has turned up, once it has had its share."""
        waiting = [lead for lead in self._waiting if seconds_left > 0 and not self._trail_of(lead).is_busy]
        searching, examining = self._seconds["searching"], self._seconds["examining"]
        guess = _SEARCHES_FOR_A_DIAGNOSIS * searching / max(self._searched, 1)
        each = (examining + guess) / (self._examined + 1)
        needed = min(self._longest_search + 2 * each, _MOST_SECONDS_AHEAD)
        share = _SHARE_IF_SLOW if self._is_slow else _SHARE_OF_SEARCHING
        if searching >= share * (searching + examining + self._jobs * seconds_left):
            needed += 2 * each * len(waiting) / self._jobs
        may_search = self._models_left > 0 and seconds_left > needed
        is_urgent = bool(waiting) and waiting[0].is_silent and not self._is_slow
        if waiting and (is_urgent or searching >= max(share, 0.5) * (searching + examining) or not may_search):
            self._trail_of(waiting[0]).is_busy = True
            return waiting[0]
        if not may_search:
            return None
        most = int(min(self._models_left, self._batch if self._is_slow else _MODELS))
        self._next_index, self._models_left = self._next_index + _INDICES, self._models_left - most
        known = {found.symptom for found in self._culprits} | {lead.symptom for lead in self._waiting}
        aversions = dict(self.steering.aversions)
        first = self._next_index - _INDICES
        return Search(first, _INDICES, most, self._batch, aversions, sorted(known), dict(self._tried))

    def searched(self, search: Search, result: SearchResult, seconds: float) -> None:
        self._seconds["searching"] += seconds
        self._searched, self._longest_search = self._searched + 1, max(self._longest_search, seconds)
        self._models_left += search.most_models - result.counts.get("models", 0)
        self._tried.append((str(search.first), result.tried))
        wasted = dict(result.wasted)
        for lead in result.leads:
            trail = self._trail_of(lead)
            if trail.hits or trail.tries or self.lookalikes(lead):
                add(wasted, lead.features, lead.cost)
            trail.hits += 1
            if not trail.signature and trail.tries + len(trail.waiting) < _MOST_TRIES:
                trail.waiting.append(lead)
        self._settle_repeats()
        self.steering.learn(result.useful, wasted, result.lacking)
        if self._is_slow:  # a large batch is cheap, unless it has to be halved again and again
            is_cheap = result.counts.get("splits", 0) * _MODELS_FOR_A_SPLIT <= result.counts.get("models", 0)
            self._batch = min(self._batch + 4, _LARGEST_BATCH) if is_cheap else max(self._batch * 3 // 4, 8)

    def examined(self, lead: Lead, found: Examination, seconds: float) -> None:
        self._seconds["examining"] += seconds
        self._examined += 1
        trail = self._trail_of(lead)
        trail.is_busy, trail.signature, trail.tries = False, found.signature or None, trail.tries + 1
        trail.waiting.remove(lead)
        trail.open_lead = lead if found.is_open else trail.open_lead
        if (
            found.result is not None
            and found.result.diagnosis
            and (guilty := found.result.diagnosis.culprits[0].operators)
        ):
            self._culprits.append(_Culprit(lead.symptom, set() if lead.is_telling else set(guilty), found.signature))
            self._settle_repeats()
        if self._is_slow:
            self.steering.learn({}, dict.fromkeys(lead.features, lead.cost))

    def take_hits(self) -> Counter[str]:
        """By signature, since this was last called."""
        hits: Counter[str] = Counter()
        for trail in self._trails.values():
            if trail.signature and trail.hits:
                hits[trail.signature], trail.hits = hits[trail.signature] + trail.hits, 0
        return hits
