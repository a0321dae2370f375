"""One `checkmodel hunt` command: it keeps the workers busy until the budget is spent, and the reports current."""

from __future__ import annotations

import contextlib
import queue
import shlex
import threading
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from checkmodel.checking.case_files import privacy_of
from checkmodel.checking.evaluators import first_line
from checkmodel.hunt.command import HuntCommand
from checkmodel.hunt.dispatch import HuntWorkers
from checkmodel.hunt.findings import Findings
from checkmodel.hunt.messages import Examination, Lead, Search, SearchResult, Survey
from checkmodel.hunt.planning import Planner
from checkmodel.hunt.starting_idioms import corpus_of
from checkmodel.suite.results.changes import has_turned_silent
from checkmodel.suite.results.folder import REPRODUCERS, ResultsFolder, unfinished
from checkmodel.suite.results.known import Known
from checkmodel.suite.results.merge import concluded, nothing_checked
from checkmodel.system.child import POLL_SECONDS
from checkmodel.system.outputs import Output, require_writable
from checkmodel.values import stamps
from checkmodel.values.case import Case
from checkmodel.values.endings import Ending
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.records import HuntTotals, Label, Record, Run, Summary
from checkmodel.values.results import Notice, from_plain, to_plain
from checkmodel.values.terms import NOT_QUANTISED

_REPORT_SECONDS = 30
_SECONDS_TO_REPORT, _SECONDS_TO_ANSWER = 0.3, 0.5  # at the end of the budget: for this process, and for a worker
_MOST_LOSSES_IN_A_ROW = 10
_NONE_QUANTISED = Notice(NOT_QUANTISED, "the flags ask for 8 bits, but no model had a product in them")
_COUNTED = ("models", "compared", "unsupported", "rejected", "invalid")

Step = Lead | Search


class HuntRun:
    """Making one refuses bad options. `started` is when the budget began, by the monotonic clock."""

    def __init__(self, command: HuntCommand, workers: HuntWorkers, started: float) -> None:
        self._command, self._workers, self._started = command, workers, started
        self._stamp = stamps.now()
        self._known = Known(command.known) if command.known else None
        require_writable([Output("--out", command.out / REPRODUCERS)])
        self._privacy = privacy_of(Case(model=command.near, **command.sides), more=command.idioms, with_settings=True)
        corpus, self.notes = corpus_of(command)
        self._corpus, self._has_idioms = to_plain(corpus), bool(corpus.idioms)
        try:
            self.survey = survey = from_plain(Survey, self._ask({}, least_seconds=10))
        except StageFailure as error:
            raise UsageError(f"the hunt cannot start: {first_line(error.message)}") from None
        self._name = f"the {survey.test.backend} hunt"
        column = shlex.join([survey.test.backend, *survey.test.flags])
        like = Label("", "failed", self._name, workers.arch, survey.test.arch, column=column)
        self._findings = Findings(command.out / REPRODUCERS, self._privacy, like, command.seed, command.replaying)
        self._planner = Planner(survey, workers.jobs, command.models)
        self._counts: Counter[str] = Counter()
        self._dismissed: Counter[str] = Counter()
        self._obstacle = "" if self._has_idioms else f"no part of {command.near} is a valid model on its own"
        self._first_finding: float | None = None
        self._losses: list[str] = []  # the last, once for each in a row
        self.replayed: Examination | None = None

    @property
    def _seconds_left(self) -> float:
        """For the workers."""
        return self._started + self._command.budget - _SECONDS_TO_REPORT - _SECONDS_TO_ANSWER - time.monotonic()

    def _ask(self, task: dict[str, Any], least_seconds: float = 0) -> Any:
        return self._workers.ask({**task, "corpus": self._corpus, "seconds": max(self._seconds_left, least_seconds)})

    def run(self, on_change: Callable[[Record | None], None]) -> Summary:
        """`on_change` gets each new finding, or None for new totals. The reports are written however this ends."""
        is_finished = False
        try:
            self._write(self.summary())
            on_change(None)
            if self._command.replay is not None:
                self._replay(self._command.replay, on_change)
            elif self._has_idioms:
                self._hunt(on_change)
            is_finished = True
        finally:
            self._write(summary := self.summary(is_finished))
        if self._known and self._known.updating:  # last, so that a file which cannot be written loses no result
            self._write(summary := concluded(summary, self._known))
        return summary

    def _write(self, summary: Summary) -> None:
        ResultsFolder(self._command.out).reports.write(summary, self._privacy)

    def _replay(self, index: int, on_change: Callable[[Record | None], None]) -> None:
        try:
            self.replayed = found = from_plain(Examination, self._ask({"examine": index}))
        except StageFailure as error:
            raise UsageError(f"case {index} cannot be replayed: {first_line(error.message)}") from None
        self._counts.update(models=1, compared=int(found.was_compared), on_device=int(found.was_on_device))
        self._counts["quantised"] += found.was_quantised
        self._obstacle = found.dismissal
        if found.is_out_of_time:
            raise UsageError(f"the budget ran out before case {index} was settled; --budget raises it")
        if record := self._enter(index, found):
            self._findings.count(found.signature, 1)
            on_change(record)

    def _hunt(self, on_change: Callable[[Record | None], None]) -> None:
        answers: queue.SimpleQueue[tuple[Step, Any, float]] = queue.SimpleQueue()
        busy, written = 0, time.monotonic()
        while self._seconds_left > -_SECONDS_TO_ANSWER:
            while busy < self._workers.jobs and (step := self._planner.next_step(self._seconds_left)):
                threading.Thread(target=self._carry_out, args=(step, self._task(step), answers), daemon=True).start()
                busy += 1
            if not busy:
                return
            record = None
            with contextlib.suppress(queue.Empty):
                record = self._take(*answers.get(timeout=POLL_SECONDS))
                busy -= 1
            if record or time.monotonic() > written + _REPORT_SECONDS:
                self._write(self.summary())
                written = time.monotonic()
            on_change(record)

    def _task(self, step: Step) -> dict[str, Any]:
        if isinstance(step, Search):
            return {"search": to_plain(step)}
        return {"examine": step.index, "lookalikes": self._planner.lookalikes(step) if step.is_silent else {}}

    def _carry_out(self, step: Step, task: dict[str, Any], answers: queue.SimpleQueue[tuple[Step, Any, float]]) -> None:
        started, answer = time.monotonic(), None
        try:
            answer = self._ask(task)
        except BaseException as error:  # the main thread deals with it
            answer = error
        answers.put((step, answer, time.monotonic() - started))

    def _take(self, step: Step, answer: Any, seconds: float) -> Record | None:
        if isinstance(answer, StageFailure):
            answer = self._in_place_of_a_lost(step, answer)
        elif isinstance(answer, BaseException):
            raise answer
        else:
            self._losses.clear()
        if isinstance(step, Search):
            result = from_plain(SearchResult, answer)
            self._planner.searched(step, result, seconds)
            self._counts.update(result.counts)
            self._dismissed.update(result.dismissed)
            self._obstacle = next(iter(result.obstacles), self._obstacle)
            return None
        if (found := from_plain(Examination, answer)).is_out_of_time:
            return None
        self._planner.examined(step, found, seconds)
        self._dismissed.update([found.dismissal] if found.dismissal else [])
        return self._enter(step.index, found)

    def _in_place_of_a_lost(self, step: Step, error: StageFailure) -> Any:
        """A worker that dies costs what it was doing. If they all do, there is no hunt."""
        cause = first_line(error.message)
        self._losses.append(cause)
        if len(self._losses) >= _MOST_LOSSES_IN_A_ROW:
            raise UsageError(f"the hunt lost {len(self._losses)} of its processes in a row; the last: {cause}")
        if not self._counts["lost"]:
            self.notes.append(f"the hunt lost one of its own processes, and went on: {cause}")
        self._counts["lost"] += 1
        return to_plain(
            SearchResult() if isinstance(step, Search) else Examination("its examination was lost", is_open=True)
        )

    def _enter(self, index: int, found: Examination) -> Record | None:
        record = self._findings.enter(index, found) if found.result is not None else None
        if record and not record.expected and self._first_finding is None:
            self._first_finding = round(time.monotonic() - self._started, 1)
        return record and self._judged(record)

    def _judged(self, record: Record) -> Record:
        return self._known.judged(record) if self._known else record

    def _is_known(self, lead: Lead) -> bool:
        if self._known and (before := self._known.ending((self._name, self._workers.arch, lead.key))):
            return not (lead.is_silent and has_turned_silent(before, Ending("mismatch")))
        return lead.key in self._findings

    def totals(self, is_finished: bool = False) -> HuntTotals:
        counts: dict[str, Any] = {name: self._counts[name] for name in _COUNTED}
        return HuntTotals(
            seed=self._command.seed,
            replay=self._command.replay,
            seconds=round(time.monotonic() - self._started, 1),
            finished=is_finished,
            on_device=self._counts["on_device"] if self.survey.has_device else None,
            quantised=self._counts["quantised"] if self.survey.has_8_bits else None,
            first_finding=self._first_finding,
            dismissed=dict(self._dismissed.most_common()),
            unsettled=[lead.index for lead in self._planner.unsettled if not self._is_known(lead)],
            avoided=self._planner.steering.avoided(),
            obstacle="" if self._counts["compared"] else self._obstacle,
            reference=self.survey.reference,
            test=self.survey.test,
            warnings=[
                *self.survey.warnings,
                *[_NONE_QUANTISED] * (self.survey.quantises and not self._counts["quantised"]),
            ],
            doubts=self.survey.doubts,
            **counts,
        )

    def summary(self, is_finished: bool = False) -> Summary:
        for signature, hits in self._planner.take_hits().items():
            self._findings.count(signature, hits)
        records, totals = list(map(self._judged, self._findings.records())), self.totals(is_finished)
        run, notes = stamps.stamped(Run(self._name, self._workers.arch, hunt=totals), self._stamp), list(self.notes)
        if totals.unsettled:
            notes.append(f"the first alarm that is not settled: {self._command.replaying(totals.unsettled[0])}")
        summary = Summary(records, [run], unfinished(run) + nothing_checked(run, records), notes=notes)
        return summary if self._known and self._known.updating else concluded(summary, self._known)
