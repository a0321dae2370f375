"""A worker's search: drawing cases, passing over those that promise nothing new, and screening the rest."""

from __future__ import annotations

import re
import time
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from random import Random

from checkmodel.checking.evaluators import first_line
from checkmodel.diagnose.experiments.budget import OutOfTime
from checkmodel.graph import walk
from checkmodel.hunt import steering
from checkmodel.hunt.generator.building import Built
from checkmodel.hunt.generator.drafts import Draft, draft_of
from checkmodel.hunt.generator.spelling import Idiom
from checkmodel.hunt.generator.validity import Invalid
from checkmodel.hunt.messages import Corpus, Lead, Search, SearchResult
from checkmodel.hunt.worker import signatures, triage
from checkmodel.hunt.worker.screening import Screen, Screened

_SECONDS = 3.0  # at the latest, the coordinator then hears of it, and can steer
_SHARE_OF_THE_UNTOUCHED, _SHARE_OF_SEVERAL_EDITS = 0.1, 0.4
_NUMBERS = re.compile(r"[0-9,]+")
_REFERENCE_DIED = "the reference crashed or hung, which a hunt with the sides swapped would examine"
_STALEST = 3  # so that a small corpus, as with --ops, still gets its turn
_NODES_IF_SLOW = 8  # a model with more is rarer by as much as it is dearer to compile and to reduce
_COST_IN_A_BATCH = 8  # of a model that fails to compile, in plain ones: the batch is split to find it


@dataclass
class Memory:
    """What a worker keeps from one search to the next."""

    tries: Counter[int] = field(default_factory=Counter)  # of each edit on each spelling
    heard: set[str] = field(default_factory=set)  # the searches that are in `tries`, by their first index
    is_rewritten: dict[str, bool] = field(default_factory=dict)  # by spelling


class Searcher:
    def __init__(self, screen: Screen, corpus: Corpus, order: Search, memory: Memory) -> None:
        self._screen, self._corpus, self._order, self._memory = screen, corpus, order, memory
        self._random, self._started = Random(order.first), time.monotonic()
        for first in order.tried.keys() - memory.heard:
            memory.tries.update(order.tried[first])
        memory.heard.update([*order.tried, str(order.first)])
        self._screen.known_faults.update(order.known)
        self._opsets: dict[str, int] | None = None  # of the batch that is being filled
        self._counts: Counter[str] = Counter()
        self._dismissed: Counter[str] = Counter()
        self._result = SearchResult(self._counts, dismissed=self._dismissed)

    def run(self) -> SearchResult:
        alarms: list[Screened] = []
        try:
            for batch in self._batches():
                # Those that are likely to fail stand together, so that halving soon leaves the others alone.
                screened = self._screen.several(sorted(batch, key=self._risk) if batch[1:] else batch)
                for seen in screened:
                    self._count(seen)
                alarms += [seen for seen in screened if seen.ending == "alarm"]
            each = (time.monotonic() - self._started) / max(self._counts["models"], 1)
            while alarms:
                self._follow(alarms[-1], each)
                alarms.pop()
        except OutOfTime:
            self._result.leads.extend(self._lead(alarm, 1) for alarm in alarms)
        self._counts["splits"] = self._screen.splits
        return self._result

    def _batches(self) -> Iterator[list[tuple[Draft, Built]]]:
        batch: list[tuple[Draft, Built]] = []
        for draft, built in self._cases():
            batch.append((draft, built))
            self._opsets = dict(built.opsets)
            if len(batch) == min(self._order.batch, self._order.most_models - self._counts["models"]):
                yield batch
                batch, self._opsets = [], None
            is_slow_to_fill = time.monotonic() > self._started + _SECONDS
            if self._counts["models"] >= self._order.most_models or is_slow_to_fill:
                break
        yield batch

    def _cases(self) -> Iterator[tuple[Draft, Built]]:
        corpus, order = self._corpus, self._order
        idioms = [Idiom(*entry) for entry in corpus.idioms]
        for index in range(order.first, order.first + order.indices):
            try:
                draft = draft_of(idioms, corpus.seed, index)
                if self._opsets not in (None, draft.opsets) or self._avoids(steering.of_draft(draft)):
                    continue
                if not (self._is_near_a_pass(draft) and self._is_fresh(draft)):
                    continue
                sketch = draft.sketch()
                if corpus.operators and not any(node.op_type in corpus.operators for node in sketch.nodes):
                    continue
                if self._screen.is_slow and self._random.random() * len(sketch.nodes) > _NODES_IF_SLOW:
                    continue
                built = draft.build(sketch)
            except Invalid:
                self._counts["invalid"] += 1
                continue
            if not self._avoids(steering.of_model(draft, built)):
                yield draft, built

    def _is_near_a_pass(self, draft: Draft) -> bool:
        """An optimiser's bug is a rewrite of something that only resembles its pattern."""
        plain, known = replace(draft, edits=()), self._memory.is_rewritten
        if (spelling := _NUMBERS.sub("", draft.text)) not in known:
            known[spelling] = self._screen.may_differ(plain.build())
        return known[spelling] or self._random.random() < _SHARE_OF_THE_UNTOUCHED

    def _is_fresh(self, draft: Draft) -> bool:
        """Most bugs take one edit, so each is tried once on each outline before it is on the other spellings."""
        if draft.edits[1:]:
            return self._random.random() < _SHARE_OF_SEVERAL_EDITS
        edit = draft.edits[0].text.partition(", not ")[0] if draft.edits else ""
        keys = [zlib.crc32(f"{where} {edit}".encode()) for where in (draft.idiom + draft.outline, draft.text)]
        alike, same = (min(self._memory.tries[key], _STALEST) for key in keys)
        if self._random.random() * (1 + 4 * alike + 10 * same) > 1:
            return False
        self._memory.tries.update(keys)
        self._result.tried.extend(keys)
        return True

    def _avoids(self, features: Sequence[str]) -> bool:
        return self._random.random() < self._aversion(features)

    def _aversion(self, features: Sequence[str]) -> float:
        return max((self._order.aversions.get(name, 0) for name in features), default=0)

    def _risk(self, case: tuple[Draft, Built]) -> float:
        return self._aversion(steering.of_case(*case))

    def _count(self, seen: Screened) -> None:
        self._counts.update(["models", "compared" if seen.was_compared else seen.ending])
        self._counts.update(on_device=int(seen.is_on_device), quantised=int(seen.is_quantised))
        features = steering.of_case(seen.draft, seen.built)
        is_idle = self._screen.has_device and not (seen.is_quantised if self._screen.quantises else seen.is_on_device)
        if seen.failure and not seen.was_compared:
            self._result.obstacles[:] = [f"the {seen.failure.side} side says: {first_line(seen.failure.message)}"]
            self._result.lacking.extend(features if seen.ending == "unsupported" else ())
            if seen.failure.symptom != "error":
                self._dismissed[_REFERENCE_DIED] += 1
            was_compiled = self._screen.is_slow and seen.failure.stage == "compile"
            steering.add(self._result.wasted, features, _COST_IN_A_BATCH if was_compiled else 1)
        elif seen.ending == "agrees":
            steering.add(self._result.wasted if is_idle else self._result.useful, features, 1)

    def _follow(self, alarm: Screened, seconds_for_each: float) -> None:
        """Where every step is a slow compile, the coordinator decides whether it is worth any."""
        if self._screen.is_slow:
            self._result.leads.append(self._lead(alarm, _COST_IN_A_BATCH))
            return
        started = time.monotonic()
        blame: tuple[Sequence[str], bool] | None = None
        try:
            alarm = triage.least_case(self._screen, alarm)
            blame = triage.quick_blame(self._screen, alarm)
        except triage.Dismissed as dismissal:
            if dismissal.is_open:  # an examination tries harder
                blame = (), False
            else:
                self._dismissed[dismissal.cause] += 1
        cost = (time.monotonic() - started) / seconds_for_each
        if blame is None:
            steering.add(self._result.wasted, steering.of_alarm(alarm.draft, alarm.built), cost)
        else:
            self._result.leads.append(self._lead(alarm, cost, *blame))

    def _lead(self, alarm: Screened, cost: float, cure: Sequence[str] = (), is_loss: bool = False) -> Lead:
        key = signatures.before_diagnosis(alarm, self._screen.test, cure, is_loss)
        features = steering.of_alarm(alarm.draft, alarm.built)
        if self._screen.is_slow:  # its needless edits are not known yet
            features = steering.of_case(alarm.draft, alarm.built)
        operators = [node.op_type for node in walk.all_nodes(alarm.built.proto)]
        is_silent, symptom = alarm.failure is None, signatures.symptom_of(alarm)
        is_telling = signatures.is_telling(alarm, self._screen.test)
        return Lead(alarm.draft.index, key, is_silent, symptom, is_telling, operators, features, cost)
