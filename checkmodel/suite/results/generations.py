"""Telling the shards of one run of a suite from the same suite at another time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from pathlib import Path

from checkmodel.values.records import Run
from checkmodel.values.stamps import moment

_ANOTHER_DAY = timedelta(hours=12)
_LONG_AGO = datetime.min.replace(tzinfo=timezone.utc)

Generation = list[Run]  # the shards that ran together


def _time(run: Run) -> datetime:
    return moment(run.started) or _LONG_AGO


class Generations:
    """Where no shard was run a second time, all runs are the latest, however far apart they are."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self._suites = [run for run in runs if not (run.hunt or run.stopped)]
        groups = defaultdict(list)
        # A run without a time does not say what its options were either.
        options = {(run.suite, run.host_arch): run.options for run in self._suites if run.started}
        for run in sorted(self._suites, key=_time):
            own = run.options if run.started else options.get((run.suite, run.host_arch), "")
            groups[run.suite, run.host_arch, own].append(run)
        self._groups = [_generations(group) for group in groups.values()]
        self._earlier = {id(run) for group in self._groups for generation in group[:-1] for run in generation}

    def is_earlier(self, run: Run) -> bool:
        if run.hunt:
            return False
        if run.stopped:  # it is named after its file
            like = (own for own in self._suites if (own.suite, own.host_arch) == (Path(run.suite).stem, run.host_arch))
            return any(_time(own) > _time(run) > _LONG_AGO for own in like)
        return id(run) in self._earlier

    def left_behind(self) -> list[Run]:
        """The latest runs of those that took no part in another suite's or architecture's latest round."""
        repeated = [group for group in self._groups if len(group) > 1]
        return [run for group in self._groups if any(_is_behind(group, own) for own in repeated) for run in group[-1]]


def _generations(runs: Sequence[Run]) -> list[Generation]:
    """A run that is given twice stays in one generation, where it counts as repeated."""
    if len({run.shard for run in runs}) == len({(run.shard, _time(run)) for run in runs}):
        return [list(runs)]
    found = [[runs[0]]]
    for run in runs[1:]:
        last = found[-1][-1]
        is_again = any(own.shard == run.shard and _time(own) != _time(run) for own in found[-1])
        is_another = (run.shards, run.selection) != (last.shards, last.selection) and _time(run) != _time(last)
        if is_again or is_another or _time(run) - _time(last) > _ANOTHER_DAY:
            found.append([])
        found[-1].append(run)
    return found


def _is_behind(group: Sequence[Generation], other: Sequence[Generation]) -> bool:
    own, before, latest = _time(group[-1][-1]), _time(other[-2][-1]), _time(other[-1][0])
    if own == _LONG_AGO:  # which may be of any time
        return False
    return latest - own > _ANOTHER_DAY or (len(group) < len(other) and latest - own > abs(own - before))
