"""Whether a check has steps, and how many."""

from __future__ import annotations

import abc
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from checkmodel.checking.plan.plan import Plan
from checkmodel.checking.sides.causal_model import is_causal_model
from checkmodel.checking.sources.stored import StoredTrials, given_inputs
from checkmodel.checking.sources.validity import Validity
from checkmodel.checking.steps.chains import Chain
from checkmodel.checking.steps.layout import Layout
from checkmodel.checking.steps.tokenizing import Tokenizer
from checkmodel.inputs.recipe import element_type_of
from checkmodel.tensors.tensor import Tensor, Value
from checkmodel.values import options
from checkmodel.values.ports import Port, Shape, Signature
from checkmodel.values.results import Notice

FEW_STEPS, _STEPS_IF_SMALL, STEPS_IF_ASKED = 4, 8, 32
_BYTES_READ = 2**31  # by a chain that nobody has asked for. Each step reads all the weights


class Obstacle(Exception):
    """Why a model with state can have no steps in this check."""


def replaces_the_sets(plan: Plan) -> bool:
    """Also where a drawn cache would mislead a measure, or where the sides need not agree on inconsistent inputs."""
    case, decoder, other = plan.case, plan.layout and plan.layout.decoder, plan.test_decoder
    is_given = any(options.is_set(case, field) for field in options.GIVING)
    if case.asks_for_steps or (case.state and is_given):
        return True
    if not decoder or is_given or case.trials or case.shape_info:
        return False
    is_laid_out_otherwise = other is not None and other.convention != decoder.convention
    return decoder.is_measured_by(case.require) or is_laid_out_otherwise or is_causal_model(case.golden)


class Menu(abc.ABC):
    def __init__(self, plan: Plan) -> None:
        assert plan.layout
        self.plan, self.is_asked_for = plan, replaces_the_sets(plan)
        self.layout: Layout = plan.layout
        self.tokenizer: Tokenizer | None = None
        self.warnings: list[Notice] = []
        self.not_reached: list[str] = []
        self.steps_afforded = max(FEW_STEPS, _BYTES_READ // sum(file.stat().st_size for file in plan.model.files))
        is_long = self.is_asked_for or plan.case.thorough
        self.steps = plan.case.steps or (STEPS_IF_ASKED if is_long else min(_STEPS_IF_SMALL, self.steps_afforded))

    @abc.abstractmethod
    def chains(self) -> list[Chain]:
        """It may raise an Obstacle."""

    def replacement(self, chain: Chain, validity: Validity, complaint: str) -> Chain | None:
        """For one whose first step the reference rejects."""
        return None


def given_samples(menu: Menu, optional: Collection[str]) -> StoredTrials | None:
    """Those of --inputs, which need not hold what the steps can work out."""
    whole = menu.plan.signature
    needed = tuple(port for port in whole.inputs if port.name not in optional)
    rest = tuple(port for port in whole.inputs if port.name in optional)
    samples = given_inputs(replace(menu.plan, signature=Signature(needed, whole.outputs, rest + whole.defaulted)))
    menu.warnings += samples.warnings if samples else []
    return samples


def zeros(port: Port, shape: Shape) -> Value:
    """A state at its start. A container starts empty."""
    if port.containers:
        return None if port.containers[0] == "optional" else [] if port.containers[0] == "sequence" else {}
    dtype = element_type_of(port)
    return Tensor(dtype, shape, np.full(shape, "", object) if dtype.kind == "string" else dtype.encode(np.zeros(shape)))
