"""Finding, selecting and running the cases of one `checkmodel suite` command."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

from checkmodel.api.execute import outputs_of
from checkmodel.checking import case_files
from checkmodel.execution import digests
from checkmodel.execution.cache import Cache, default_folder
from checkmodel.execution.processes import Processes
from checkmodel.execution.runner import Runner
from checkmodel.report import json_file
from checkmodel.report.writing import UNFINISHED, error_result, reports_of
from checkmodel.suite import tasks
from checkmodel.suite.command import SuiteCommand
from checkmodel.suite.reading import suite_file
from checkmodel.suite.reading.expansion import Settings, expand, host_of_the_test_side
from checkmodel.suite.reading.operator_cases import operator_folder
from checkmodel.suite.results.folder import REPRODUCERS, unfinished
from checkmodel.suite.results.known import Known, unjudged
from checkmodel.suite.results.merge import concluded, nothing_checked
from checkmodel.suite.results.spool import Spool
from checkmodel.suite.tasks import Task
from checkmodel.system import host
from checkmodel.system.cleanup import scratch_folder
from checkmodel.system.files import value_digest
from checkmodel.system.outputs import require_writable
from checkmodel.system.privacy import PUBLIC
from checkmodel.tensors.layout import MANIFEST
from checkmodel.values.case import RESULTS, Address
from checkmodel.values.errors import HostError, UsageError
from checkmodel.values.records import Record, Run, Summary
from checkmodel.values.results import Result
from checkmodel.values.stamps import stamped
from checkmodel.values.text import listing

_RETRIES, _MOST_RETRIED = 5, 20


class SuiteRun:
    """Discovers and selects when it is made. Then come `prepare` and `run`."""

    def __init__(self, command: SuiteCommand, stack: contextlib.ExitStack) -> None:
        self._command, self._suite = command, suite_file.load(command.suite_file)
        self._known = Known(command.known) if command.known else None
        overrides = dict(command.overrides)
        self._scratch = stack.enter_context(scratch_folder())
        self._processes = stack.enter_context(Processes(echo=overrides.pop("log_level", None) == "debug"))
        self._cluster = None
        if command.scheduler:
            from checkmodel.suite.cluster.client import Cluster

            self._cluster = stack.enter_context(Cluster(command.scheduler, command.worker_wait))
        self._arch, other_archs = (self._cluster.arch, {}) if self._cluster else self._architectures(overrides)
        self._cache = Cache(
            self._scratch if overrides.get("no_cache") else overrides.get("cache_dir") or default_folder()
        )
        operators = functools.cache(lambda: operator_folder(self._cache, self._processes))
        everything, left_out = expand(
            self._suite, command.suite_file.parent, self._arch, overrides, operators, other_archs
        )
        selected = [task for task in everything if tasks.is_selected(task.label.name, command.patterns)]
        if not selected:
            cause = f"no case matches -k {' or '.join(command.patterns)}" if everything else "it has no cases"
            raise UsageError(f"{command.suite_file}: the selection is empty: {cause}")
        names = {task.label.name for task in selected}
        selection, patterns = value_digest(sorted(names))[:16], list(command.patterns)
        run = Run(self._suite.name, self._arch, *command.shard, selection, left_out=left_out, patterns=patterns)
        run = replace(run, options=command.choice_of_sides)
        selected = [replace(task, label=replace(task.label, options=run.options)) for task in selected]
        if self._known:
            run = replace(
                run, gone=self._known.absent(run, lambda name: name not in names and tasks.belongs_to(name, run))
            )
        self._run, self._selected = stamped(run), selected
        self._reports, self._privacy = command.folder.reports, PUBLIC
        self.tasks = [task for task in selected if tasks.in_shard(task.label.name, *command.shard)]
        self._wavering: list[str] = []
        self._spool = Spool(self._scratch / "records")
        self._not_run = dict.fromkeys(task.label.name for task in self.tasks)
        self._earlier: dict[tuple[str, str, str], Record] = {}
        self.kept = 0  # good results that --rerun-failed took over
        self.carried: list[Record] = []  # red ones, of cases that this command does not run

    def _architectures(self, overrides: Settings) -> tuple[str, dict[Address | None, str]]:
        """The suite's, which is that of the machine that runs all of its test sides, and those of its hosts."""
        addresses = dict.fromkeys(host_of_the_test_side(layers, overrides) for layers in self._suite.cases)
        if not any(addresses):
            return host.arch(), {}
        from checkmodel.execution.remote.dialogue import arch_of

        found: dict[Address | None, str] = {}
        for address in filter(None, addresses):
            try:
                found[address] = arch_of(address, self._processes)
            except HostError:
                if "test_host" in overrides:  # otherwise its cases say so, and the others run
                    raise
        return found.get(next(iter(addresses)), host.arch()) if len(addresses) == 1 else host.arch(), found

    def prepare(self) -> None:
        for case in (task.case for task in self.tasks):
            reports_of(case, self._command.folder.inputs).withdraw(error_result(UsageError(UNFINISHED), case.model))
        if self._suite.host not in (None, self._arch):
            wanted = f"{self._command.suite_file} is for {self._suite.host} machines"
            raise UsageError(f"{wanted}, and its test side would run on {self._arch}; see --test-host")
        if not self._cluster and (first := next((task for task in self.tasks if not task.skip), None)):
            self._processes.warm_up_for(first.case)
        self._require_writable()
        digest_of = functools.cache(lambda path: digests.of_file(path, self._cache))
        self.tasks = [task if task.skip else task.defined(digest_of) for task in self.tasks]
        copied = []
        if self._command.rerun_failed:
            if (earlier := self._command.folder.last_results()) is None:
                raise UsageError(f"--rerun-failed: there is no {self._command.out / RESULTS} to start from")
            self._take_over(Summary(*json_file.read_summary(earlier)))
            copied.append(earlier)
        self._privacy = case_files.privacy_of(*(task.case for task in self.tasks if not task.skip), more=copied)

    def _require_writable(self) -> None:
        """For the cases of all shards, which may share a disk."""
        outputs, inputs = self._command.folder.outputs, list(self._command.folder.inputs)
        for task in (self._placed(task) for task in self._selected if not task.skip):
            outputs += [own._replace(option=f"{own.option[2:]} of {task.label.name}") for own in outputs_of(task.case)]
            inputs += task.case.paths_read
        if any(task.case.save_ref for task in self._selected):  # which another case may read
            folders = {folder for task in self._selected for folder in case_files.data_folders(task.case)}
            inputs += [folder / MANIFEST for folder in folders]
        require_writable(outputs, inputs)

    def _take_over(self, earlier: Summary) -> None:
        """A red result stays until its case has run again, whatever is selected, and so does a case that never ran."""
        self._earlier = {record.key: self._judged_anew(record) for record in earlier.records}
        red = {key: record for key, record in self._earlier.items() if not record.expected}
        for task in self.tasks:
            if task.skip and self._key(task) in red:
                del self._not_run[task.label.name]
        self.tasks = [task for task in self.tasks if task.label.name in self._not_run]
        for position, task in enumerate(self.tasks):
            if record := self._earlier.get(self._key(task)):
                self.tasks[position] = task.keeping(record)
                if not record.expected:
                    self._spool.add(position, record)
        selected = set(map(self._key, self.tasks))
        self.carried = [record for key, record in red.items() if key not in selected]
        for position, record in enumerate(self.carried, len(self.tasks)):
            self._spool.add(position, record)
        self._not_run.update((name, None) for run in earlier.runs for name in run.not_run)

    def _judged_anew(self, record: Record) -> Record:
        """By this command's known file, or by none. What it does not run, it does not record either."""
        return self._known.judged(record) if self._known and not self._known.updating else unjudged(record)

    def _key(self, task: Task) -> tuple[str, str, str]:
        return self._suite.name, self._arch, task.label.name

    def run(self, on_record: Callable[[Record, int], None]) -> Summary:
        """`on_record` also gets the number of cases that are left. The reports are written however this ends."""
        positions = {task.label.name: position for position, task in enumerate(self.tasks)}

        def finish(task: Task, record: Record) -> Record:
            record = self._known.judged(record) if self._known else record
            self._spool.add(positions[task.label.name], record)
            del self._not_run[task.label.name]
            return record

        for task in (task for task in self.tasks if task.skip):
            finish(task, task.skipped())
        # Those that may be kept come first, so that an interruption loses few of them.
        pending = sorted((self._placed(task) for task in self.tasks if not task.skip), key=lambda t: not t.unchanged_if)
        self._reports.write(self.summary(), self._privacy)
        try:
            for done, (task, result) in enumerate(self._final_results(pending), 1):
                reported = _reported(self._earlier[self._key(task)].result if result is None else result, task)
                record = finish(task, task.record(reported))
                if result is None:
                    self.kept += 1
                else:
                    on_record(record, len(pending) - done)
        finally:
            self._processes.close()
            self._reports.write(summary := self.summary(), self._privacy)
        if self._known and self._known.updating:  # last, so that a file which cannot be written loses no result
            self._reports.write(summary := concluded(summary, self._known), self._privacy)
        return summary

    def _placed(self, task: Task) -> Task:
        case = task.case
        if case.diagnose or case.reproducer:
            folder = (case.reproducer or self._command.out / REPRODUCERS) / task.slug
            before = self._known.ending(self._key(task)) if self._known else None
            is_foreseen = bool(task.xfail or (before and before.foresees_failure))
            case = replace(case, diagnose=not is_foreseen, reproducer=None if is_foreseen else folder)
        return replace(task, case=case)

    def _final_results(self, pending: list[Task]) -> Iterator[tuple[Task, Result | None]]:
        """A known failure that has changed is tried again. It is no news if this build can still end as is known."""
        for attempt in range(_RETRIES + 1):
            again: list[Task] = []
            for task, result in self._results(pending) if pending else ():
                is_doubtful = self._known and result is not None and self._known.may_be_chance(task.record(result))
                if is_doubtful and attempt < _RETRIES and len(again) < _MOST_RETRIED:
                    again.append(task)
                    continue
                if attempt and not is_doubtful:
                    self._wavering.append(task.label.name)
                yield task, result
            pending = again

    def _results(self, pending: list[Task]) -> Iterator[tuple[Task, Result | None]]:
        if self._cluster:
            return self._cluster.run(pending, self._command.jobs)
        from checkmodel.suite.local import run_locally  # which takes a while, so the workers start first

        # Even without the cache, cases that share a reference compute it once.
        runner = Runner(self._processes, shared_cache=Cache(self._scratch / "cache"))
        timed, others = ([task for task in pending if task.case.is_timed == wanted] for wanted in (True, False))
        together = run_locally(others, runner, self._command.jobs or host.cores())
        return itertools.chain(together, run_locally(timed, runner, jobs=1))

    def summary(self) -> Summary:
        run = replace(self._run, not_run=[*self._not_run])
        problems = unfinished(run) + (nothing_checked(run, self._spool) if run.shards == 1 else [])
        notes = [f"these known failures end differently from run to run: {listing(self._wavering)}"]
        summary = Summary(self._spool, [run], problems, notes=notes if self._wavering else [])
        return summary if self._known and self._known.updating else concluded(summary, self._known)


def _reported(result: Result, task: Task) -> Result:
    """After writing the reports that the case itself asks for, which can fail."""
    try:
        if task.case.has_reports:
            reports_of(task.case).write(result, case_files.privacy_of(task.case))
    except (OSError, UsageError) as error:
        reports_of(task.case).withdraw(result := error_result(error, task.case.model), everywhere=True)
    return result
