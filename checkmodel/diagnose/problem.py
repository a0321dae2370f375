"""The two sides of a failed check, as a diagnosis sees them."""

from __future__ import annotations

import shlex
from dataclasses import replace

from checkmodel.backends.api import Backend
from checkmodel.checking.check import Evidence, compare_trials, paired_outputs
from checkmodel.checking.feeding import shapes_of
from checkmodel.diagnose import symptoms
from checkmodel.diagnose.experiments import Build, Lab, Piece
from checkmodel.diagnose.findings import Finding, Findings
from checkmodel.diagnose.kinds import provisional_kind
from checkmodel.diagnose.reduce.recording import Specimen, Unrecordable
from checkmodel.diagnose.steps.flags import Guilt
from checkmodel.graph import inline, walk
from checkmodel.graph.model import Model
from checkmodel.graph.names import named_copy
from checkmodel.graph.signature import pin_inputs
from checkmodel.tensors.protos import pb


class Inquiry:
    """One side is the suspect, and the other is trusted. The suspect is the test side unless it is `swapped`."""

    other: Backend | None  # None for stored outputs

    def __init__(self, lab: Lab, evidence: Evidence) -> None:
        self.lab, self.plan, self.evidence, self.findings = lab, lab.plan, evidence, Findings()
        self.trial = next((output.trial for output in evidence.result.outputs if not output.passed), 0)
        for model in {self.plan.model, self.plan.test_model}:
            for node in walk.all_nodes(model.outline) if model.outline is not None else ():
                lab.names.update((node.name, *node.input, *node.output))
        self.take_sides(swapped=evidence.reference.failure is not None)

    def take_sides(self, swapped: bool) -> None:
        plan, self.swapped = self.plan, swapped
        reference = (
            plan.sides.reference,
            Build(lambda: plan.model, plan.feed.sets[self.trial]),
            self.evidence.reference,
        )
        test = (plan.sides.test, Build(lambda: plan.test_model, plan.test_inputs[self.trial]), self.evidence.test)
        (self.other, trusted, sound), (suspect, build, outcome) = (test, reference) if swapped else (reference, test)
        assert suspect
        self.suspect, self.other_ran = suspect, sound.failure is None
        expected = sound.outputs[self.trial] if self.other_ran else {}
        tight = symptoms.tight_rules(expected, lambda name: symptoms.typical_size(expected[name]), plan.rules.orders)
        self.whole = Piece(
            ("whole", swapped),
            trusted,
            build,
            expected,
            plan.rules,
            tight,
            lambda found: paired_outputs(plan, expected, found),
        )
        seen = self.lab.remember(self.whole, suspect, replace(outcome, outputs=outcome.outputs[self.trial :]))
        self.overall = Finding(
            self.whole, seen, Guilt(suspect, None, list(suspect.given_flags)), provisional_kind(seen)
        )

    def _recorder(self) -> Backend | None:
        """A side to record intermediate values from: the other side, or one that agrees with it."""
        if self.other and self.other_ran:
            return self.other
        self.lab.step("looking for a side to trust")
        lowest = self.lab.variant(self.suspect, self.suspect.levels[:1])
        for backend in filter(None, (lowest, self.lab.backend("ort", ("-O0",)), self.lab.backend("reference", ()))):
            outcome = self.lab.run(backend, self.whole.trusted.model(), [self.whole.trusted.inputs])
            if not outcome.failure and not (self.other_ran and self.lab.judge(self.whole, outcome).mismatches):
                self.findings.notes.append(
                    f"intermediate values come from {shlex.join([backend.name, *backend.flags])}"
                )
                return backend
        cause = "reproduces the stored outputs" if self.other_ran else "can run the model"
        self.findings.notes.append(
            f"no nodes are named: no backend here {cause}, so there is no side to record values from"
        )
        return None

    def specimen(self) -> Specimen | None:
        models = list(dict.fromkeys((self.whole.trusted.model(), self.whole.suspect.model())))
        if any(model.outline is None for model in models):
            self.findings.notes.append("no nodes are named: an .mlir model cannot be cut")
            return None
        if (recorder := self._recorder()) is None:
            return None
        self.lab.step("recording every value")
        protos = [self._adopted(model) for model in models]
        own, wanted = self.whole.suspect.inputs, self.whole.trusted.inputs
        if own.keys() != wanted.keys():
            renamed = dict(zip(own, wanted, strict=True))
            inline.rename_graph(protos[-1].graph, lambda name: renamed.get(name, name))
        for proto in protos if self.suspect.shape_information else ():
            pin_inputs(proto.graph, shapes_of(wanted))
        try:
            return Specimen(self.lab, recorder, protos[0], protos[-1], wanted)
        except Unrecordable as error:
            self.findings.notes.append(f"no nodes are named: the trusted side fails with every value exposed: {error}")
            return None

    def _adopted(self, model: Model) -> pb.ModelProto:
        """With its weights where all candidates share them."""
        proto = named_copy(model.proto)
        self.lab.weights.adopt(proto, model)
        return proto

    def check_passes(self, backend: Backend) -> bool:
        plan = self.plan
        if len(plan.test_inputs) == 1 and not backend.wants_accelerator:
            seen = self.lab.observe(self.whole, backend)
            return not seen.failure and not seen.mismatches
        outcome = self.lab.run(backend, plan.test_model, plan.test_inputs)
        if outcome.failure or (
            backend.wants_accelerator and not (outcome.accelerator and outcome.accelerator.nodes_on)
        ):
            return False
        return all(result.passed for result in compare_trials(plan, self.evidence.reference.outputs, outcome.outputs))
