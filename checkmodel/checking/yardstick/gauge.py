"""The allowances of a check's input sets. They are measured only when they are asked for, and only once."""

from __future__ import annotations

import functools
import threading
from collections.abc import Mapping, Sequence

from checkmodel.checking.plan.placements import placements
from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.trials import Ran, Trial
from checkmodel.checking.yardstick import rounding
from checkmodel.checking.yardstick.formats import devices_with_liberties
from checkmodel.checking.yardstick.noisy_runs import SMALL_BYTES
from checkmodel.checking.yardstick.noisy_steps import NoisySteps
from checkmodel.checking.yardstick.rounding import Measurement, Subject
from checkmodel.graph import walk
from checkmodel.graph.names import named_copy
from checkmodel.graph.read.output_origins import OutputOrigins
from checkmodel.graph.rewrite.eight_bits import EightBits
from checkmodel.tensors.tensor import Values
from checkmodel.tolerance.allowances import Allowance
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.saved_allowances import Allowances, SavedAllowances, key_of
from checkmodel.tolerance.unmeasured import in_a_decoder

_MOST_SAMPLES_KEPT, _MARGIN_OF_AN_ESTIMATE = 8, 4


class Gauge:
    def __init__(self, plan: Plan, rules: Rules, saved: SavedAllowances | None = None) -> None:
        """`saved` came with a saved reference, whose input sets the check has."""
        self.plan, self._rules, self._lock = plan, rules, threading.Lock()
        self._saved = saved or {}
        # By the identity of a set's inputs, which are kept so that no others can get it.
        self._measured: dict[int, tuple[Values, Allowances]] = {}
        self._noisy_steps: NoisySteps | None = None
        self._step: Trial | None = None  # the latest
        self._last_of_a_step: Allowances = {}
        self.method = ""
        self.obstacle = rounding.obstacle(plan)  # why some output has no allowance

    @functools.cached_property
    def origins(self) -> OutputOrigins | None:
        return None if self.plan.model.outline is None else OutputOrigins(self.plan.model.outline)

    def key_for(self, ran: Ran) -> str:
        """Allowances for 8 bits hold only for the very nodes that they were measured on."""
        narrow = self.plan.narrow_format
        quantised = sorted(name for own in placements(self.plan, ran) for name in own.quantised) if narrow else []
        parts = [narrow.name, *sorted(narrow.operators or ())] if narrow else []
        if narrow and quantised:
            parts.append(f"{quantised} {[(own.is_symmetric, self._asked_of(own)) for own in narrow.eight_bits]}")
        return key_of(" ".join([*parts, *devices_with_liberties(self.plan)]) or None, self._rules)

    def _asked_of(self, device: EightBits) -> list[str]:
        outline = self.plan.model.outline
        nodes = () if outline is None else walk.all_nodes(named_copy(outline))
        return [node.name for node in nodes if walk.facts(node).span == "products" and device.is_asked(node)]

    def measured(self, trial: Trial) -> Allowances | None:
        return self._measured.get(id(trial.inputs), (None, None))[1]

    def allowances(self, trial: Trial, expected: Values) -> Mapping[str, Allowance]:
        """What was measured, or else what is surely rounding."""
        if rounding.obstacle(self.plan) or not (origins := self.origins):
            return self.measured(trial) or {}
        found = rounding.sure(origins, expected) if (measured := self.measured(trial)) is None else measured
        if not (trial.step and (decoder := (layout := trial.step.chain.layout).decoder)):
            return found
        sums = (name for name in found if name == decoder.logits or name in layout.state)
        return dict(found) | {name: in_a_decoder(found[name], expected[name]) for name in sums}

    def close(self) -> None:
        if self._noisy_steps:
            self._noisy_steps.close()
            self._noisy_steps = None

    def begin(self, ran: Ran) -> None:
        """Told of each batch before it is judged."""
        if ran.batch.samples and len(self._measured) > _MOST_SAMPLES_KEPT:  # a data set's would fill the memory
            self._measured.clear()
        if ran.batch.step:
            self._measured.pop(id(self._step and self._step.inputs), None)
            self._step = ran.batch.trials[0]
        elif self._saved and not ran.batch.samples and (saved := self._saved.get(self.key_for(ran))):
            for place, trial in enumerate(ran.batch.trials, ran.batch.start):
                if place in saved.by_trial:
                    self._measured[id(trial.inputs)] = trial.inputs, saved.by_trial[place]
                    self.method = f"saved with the reference; it was {saved.method}"

    def measure(self, ran: Ran, places: Sequence[int], only_quick: bool = False) -> None:
        """`places` are in the batch. With `only_quick`, a set stays unmeasured where that would take a compiler."""
        with self._lock:
            places = [at for at in places if self.measured(ran.batch.trials[at]) is None]
            if not places or rounding.obstacle(self.plan):
                return
            if self.plan.draws_seeded_numbers:  # a set's numbers depend on the sets before it
                places = list(range(max(places) + 1))
            sets, expected = ([values[at] for at in places] for values in (ran.batch.inputs, ran.reference.outputs))
            progress = self.plan.runner.progress
            progress("tolerance", "measure")
            try:
                if ran.batch.step:
                    found = self._measure_step(ran, only_quick)
                else:
                    subject = Subject(self.plan.model, sets, expected, self._rules)
                    found = rounding.measure(self.plan, subject, placements(self.plan, ran), only_quick)
            finally:
                progress("tolerance", "")
            if found.allowances or not only_quick:
                each = found.allowances or [{} for _ in sets]
                self._measured |= {id(inputs): (inputs, own) for inputs, own in zip(sets, each, strict=True)}
                self.method, self.obstacle = found.method or self.method, found.obstacle

    def _measure_step(self, ran: Ran, only_quick: bool) -> Measurement:
        if self.plan.draws_seeded_numbers:
            return Measurement(obstacle="the noisy runs of its steps would each draw other random numbers")
        self._noisy_steps = self._noisy_steps or NoisySteps(self.plan, ran)
        found = self._noisy_steps.measure(ran, self._rules, only_quick)
        self._last_of_a_step = next(iter(found.allowances), self._last_of_a_step)
        return found

    def estimate(self, ran: Ran) -> None:
        """For a step after one that has failed. A large model's is not worth measuring, and goes by an earlier one."""
        if self._last_of_a_step and self.plan.model.data_bytes >= SMALL_BYTES and self.origins:
            inputs, sure = ran.batch.inputs[0], rounding.sure(self.origins, ran.reference.outputs[0])
            earlier = {name: own.atol for name, own in self._last_of_a_step.items() if name in sure}
            self._measured[id(inputs)] = (
                inputs,
                {name: sure[name].at_least(_MARGIN_OF_AN_ESTIMATE * atol) for name, atol in earlier.items()},
            )
