"""A model, or two that should agree, with every value that the trusted side computes in it.

It is reduced in units. A unit computes one recorded value from others that both graphs have: one node
for a single model, and for two models whatever each needs for that value. The suspect's model is aligned first,
so that two values have one name only if they correspond.
"""

from __future__ import annotations

import copy
import functools
import time
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from checkmodel.backends.api import Backend
from checkmodel.diagnose.experiments.candidates import Build, Candidate, tight_rules
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.model_formats import narrower_format
from checkmodel.diagnose.reduce.alignment import Alignment, align
from checkmodel.graph import walk
from checkmodel.graph.index import Links
from checkmodel.graph.read.value_types import Types
from checkmodel.graph.rewrite.cut import Cutter, enclose
from checkmodel.graph.signature import dims_of, open_orders, tensor_type, type_of
from checkmodel.tensors import dtypes
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Tensor, Value, Values, as_float_type
from checkmodel.tolerance.rules import Rules
from checkmodel.tolerance.usual import Usual
from checkmodel.values.ports import has_dynamic_size

_CONDITION = "checkmodel/condition"
_PATIENCE = 30  # seconds, for the suspect's model on the trusted side
_LARGE = 1e3  # one converter clamps to 1e4


class Unrecordable(Exception):
    """The trusted side could not run with every value exposed."""


@dataclass(frozen=True, eq=False)
class Unit:
    position: int
    outputs: tuple[str, ...]
    trusted: list[int]
    suspect: list[int]


def _clamped(value: Value, element_type: int) -> Value:
    """In another float type, for a converted model. As a converter does, this clamps."""
    if isinstance(value, Tensor) and element_type == dtypes.FLOAT16.code and value.dtype.kind == "float":
        numbers, most = value.numbers(), dtypes.LARGEST_FLOAT16
        value = Tensor.from_numpy(np.where(np.isfinite(numbers), numbers.clip(-most, most), numbers))
    return as_float_type(value, element_type)


def _unclamped(value: Value, wanted: Tensor) -> Value:
    """In the wanted type. What float16 cannot hold, such as a mask's -3.4e38, is right if it is still very large."""
    wide = as_float_type(value, wanted.dtype.code)
    if not (isinstance(value, Tensor) and isinstance(wide, Tensor)) or wide is value or wide.shape != wanted.shape:
        return wide
    found, expected = wide.numbers(), wanted.numbers()
    is_clamped = (np.abs(expected) > dtypes.LARGEST_FLOAT16) & np.isfinite(found) & (found * np.sign(expected) > _LARGE)
    stored = np.where(is_clamped, wanted.stored(), wide.stored())
    return Tensor(wanted.dtype, wanted.shape, stored) if value.dtype == dtypes.FLOAT16 else wide


class Recording:
    def __init__(
        self,
        experiments: Experiments,
        rules: Rules,
        recorder: Backend,
        trusted: pb.ModelProto,
        suspect: pb.ModelProto,
        inputs: Values,
        inside: tuple[str, ...] = (),
    ) -> None:
        self._experiments, self._plan, self._rules = experiments, experiments.plan, rules
        self._ignored = set(rules.ignored)
        self.recorder, self.inside = recorder, inside
        self.in_body: Collection[str] = ()
        self.paired = suspect is not trusted
        self.trusted = Cutter(trusted)
        self.is_converted = narrower_format(trusted, suspect) is not None
        self._types = functools.cache(lambda cutter: Types(cutter.model))
        self._dynamic = any(has_dynamic_size(dims_of(info.type)) for info in trusted.graph.input)
        self._usual = functools.cache(lambda name: Usual.of(self.values[name]))
        self._constant = functools.cache(self._store_constant)
        self._given = inputs
        started = time.monotonic()
        self.values: Values = {**inputs, **self._record(self.trusted, inputs, self._plan.case.timeout)}
        self.seconds = time.monotonic() - started
        self.alignment = self._align(suspect) if self.paired else Alignment(suspect, {}, frozenset())
        self.suspect = Cutter(self.alignment.model) if self.paired else self.trusted
        for cutter in {self.trusted, self.suspect}:
            experiments.judge.learn_names([*cutter.producer, *cutter.declared, *(node.name for node in cutter.nodes)])
        self.units = self.units_without(())

    def of_models(
        self, trusted: pb.ModelProto, suspect: pb.ModelProto, inputs: Values, inside: tuple[str, ...] = ()
    ) -> Recording | None:
        """Other models, recorded by the same side. None if it cannot run them."""
        try:
            return Recording(self._experiments, self._rules, self.recorder, trusted, suspect, inputs, inside)
        except Unrecordable:
            return None

    def enclosing(self, values: Collection[str]) -> Recording:
        """The same, but every candidate computes these values inside a body."""
        enclosed = copy.copy(self)
        enclosed.in_body = values
        return enclosed

    def _align(self, suspect: pb.ModelProto) -> Alignment:
        def record(proto: pb.ModelProto, more: Values) -> Values | None:
            types = {info.name: info.type.tensor_type.elem_type for info in proto.graph.input}
            given = {name: as_float_type(value, types.get(name, 0)) for name, value in self._given.items()}
            try:
                return self._record(Cutter(proto), given | more, _PATIENCE + 10 * self.seconds)
            except Unrecordable:
                return None

        budget = self._experiments.budget
        budget.announce("aligning the two models")
        read = self._experiments.files.write(suspect, self._plan.test_model)().read  # all share one file of weights
        return align(self.trusted.model, suspect, read, self.values, record, lambda: not budget.is_half_spent)

    def _record(self, cutter: Cutter, inputs: Values, timeout: float) -> Values:
        """Only the trusted side runs with everything exposed: on the suspect that would stop the fusions at fault."""
        proto, types = walk.copy_of(cutter.model), functools.cache(lambda: Types(cutter.model))
        known = cutter.outputs | cutter.literals
        for name in (name for name in cutter.producer if name not in known):
            kind = cutter.declared.get(name)
            if kind is None and self.recorder.needs_output_types:
                if not (element_type := types().element_type(name)):
                    continue
                dims = types().dims(name)
                kind = tensor_type(element_type, dims and [size if isinstance(size, int) else None for size in dims])
            proto.graph.output.add(name=name, type=kind)
        feeds = {info.name: inputs[info.name] for info in proto.graph.input if info.name in inputs}
        like = self._plan.model if cutter is self.trusted else self._plan.test_model
        model = self._experiments.files.write(proto, like)()
        outcome = self._experiments.run(self.recorder, model, [feeds], timeout, only_for_values=True)
        if outcome.failure:
            raise Unrecordable(outcome.failure.message.splitlines()[0])
        return outcome.outputs[0]

    def _is_shared(self, name: str) -> bool:
        value = self.values.get(name)
        if name in self.trusted.literals or name in self.suspect.literals or name not in self.suspect.producer:
            return False
        if name in self.trusted.outputs:
            return name in self.values
        if not self.paired or not isinstance(value, Tensor):
            return isinstance(value, Tensor) or (
                isinstance(value, list) and all(isinstance(item, Tensor) for item in value)
            )
        types = self._types(self.suspect)
        dtype, dims = dtypes.BY_CODE.get(types.element_type(name), value.dtype), types.dims(name)
        same_shape = dims is None or (
            len(dims) == len(value.shape)
            and all(not isinstance(a, int) or a == b for a, b in zip(dims, value.shape, strict=True))
        )
        return same_shape and (dtype == value.dtype or dtype.kind == value.dtype.kind == "float")

    @functools.cached_property
    def _shared(self) -> set[str]:
        return set(filter(self._is_shared, self.trusted.producer))

    def units_without(self, hidden: Collection[str]) -> list[Unit]:
        """The units when nothing may be cut at the `hidden` values."""
        edges, units = self._shared - set(hidden), []
        for position, node in enumerate(self.trusted.nodes):
            if outputs := tuple(name for name in node.output if name in edges):
                cone = self.trusted.cone(outputs, edges)
                units.append(Unit(position, outputs, cone, self.suspect.cone(outputs, edges) if self.paired else cone))
        return units

    @functools.cached_property
    def _links(self) -> Links[Unit]:
        def reads(unit: Unit) -> list[str]:
            sides = ((self.trusted, unit.trusted), (self.suspect, unit.suspect))
            return [name for cutter, indices in sides for index in indices for name in cutter.reads[index]]

        return Links(self.units, reads, lambda unit: unit.outputs)

    def readers_of(self, units: Sequence[Unit]) -> list[Unit]:
        return self._links.readers(*(name for unit in units for name in unit.outputs))

    def writers_of(self, unit: Unit) -> list[Unit]:
        """The units whose outputs it reads, in the graph's order."""
        writers = {self._links.producer[name] for name in self._links.reads[unit] if name in self._links.producer}
        return sorted(writers, key=lambda writer: writer.position)

    def candidate(self, units: Sequence[Unit], expose: str | Collection[str] = "edges") -> Candidate:
        """`expose`: "edges" for all that the rest of the graph would read, "ends" for the least, or names."""
        units = sorted(units, key=lambda unit: unit.position)
        chosen = {index for unit in units for index in unit.suspect}

        def is_exposed(name: str) -> bool:
            readers = set(self.suspect.readers(name))
            if readers.isdisjoint(chosen):
                return bool(readers) or name in self.trusted.outputs or self._is_first_output(name)
            if expose == "ends":
                return False
            return name in self.trusted.outputs or (not readers <= chosen if expose == "edges" else name in expose)

        outputs = [name for unit in units for name in unit.outputs if is_exposed(name)]
        suspect, proto = self._build(self.suspect, chosen, outputs)
        trusted = (
            self._build(self.trusted, {i for unit in units for i in unit.trusted}, outputs)[0]
            if self.paired
            else suspect
        )
        expected = {name: self.values[name] for name in outputs}
        orders = open_orders(proto.graph) + [order for order in self._rules.orders if set(order.names) <= set(outputs)]
        ignored = tuple(name for name in outputs if name in self._ignored)
        rules = replace(
            self._rules, orders=tuple(dict.fromkeys(orders)), softmax_axis=None, required=(), ignored=ignored
        )

        is_cast = self._plan.case.cast_io and self.paired

        def as_trusted(found: Values) -> Values:
            return {
                name: _unclamped(value, wanted)
                if isinstance(wanted := expected.get(name), Tensor) and (name not in self.trusted.outputs or is_cast)
                else value
                for name, value in found.items()
            }

        key = (self, frozenset(chosen), tuple(outputs))
        tight = tight_rules({name: self._usual(name) for name in expected}, rules)
        return Candidate(key, trusted, suspect, expected, rules, tight, as_trusted)

    def _is_first_output(self, name: str) -> bool:
        """An unread first output is exposed, so that its node runs; an unread later one is only optional."""
        node = self.suspect.nodes[self.suspect.producer[name]]
        return name == next(filter(None, node.output)) and not any(
            self.suspect.readers(other) or other in self.trusted.outputs for other in node.output
        )

    def _build(self, cutter: Cutter, chosen: Collection[int], outputs: Sequence[str]) -> tuple[Build, pb.ModelProto]:
        types = functools.partial(self._type, cutter)
        proto = cutter.cut(chosen, outputs, types, self._constant)
        filled = {tensor.name for tensor in proto.graph.initializer}
        inputs = {
            info.name: (_clamped if self.paired and info.name in cutter.producer else as_float_type)(
                self.values[info.name], info.type.tensor_type.elem_type
            )
            for info in proto.graph.input
            if info.name in self.values and (info.name not in filled or info.name in self._given)
        }
        like = self._plan.model if cutter is self.trusted else self._plan.test_model
        if self.in_body and (enclosed := enclose(proto, self.in_body, _CONDITION, types)):
            return Build(
                self._experiments.files.write(enclosed, like), {**inputs, _CONDITION: Tensor.from_numpy(True)}
            ), proto
        return Build(self._experiments.files.write(proto, like), inputs), proto

    def _type(self, cutter: Cutter, name: str) -> pb.TypeProto:
        """Fusions depend on types, so a cut edge keeps the one that it had, dynamic sizes included."""
        declared, value = cutter.declared.get(name), self.values.get(name)
        if declared is not None and (
            name not in cutter.producer or not isinstance(value, Tensor) or dims_of(declared) is not None
        ):
            return declared
        if not isinstance(value, Tensor) or not (self._dynamic or self.paired):
            return type_of(value)
        types = self._types(cutter)
        dims = types.dims(name)
        if dims is None or len(dims) != len(value.shape):
            dims = (None,) * len(value.shape) if self._dynamic else value.shape
        sizes = [None if isinstance(size, str) and not size.isidentifier() else size for size in dims]
        return tensor_type(types.element_type(name) or value.dtype.code, sizes)

    def _store_constant(self, name: str) -> pb.TensorProto | None:
        value = self.values.get(name)
        same_type = isinstance(value, Tensor) and (
            not self.paired or self._types(self.suspect).element_type(name) in (0, value.dtype.code)
        )
        return self._experiments.files.constant(name, value) if isinstance(value, Tensor) and same_type else None

    def nearest_first(self, found: list[Unit], rest: list[Unit]) -> list[Unit]:
        """A fault's nodes are nearly always connected, so look beside those that were found."""
        touching = defaultdict(list)
        for unit in rest:
            for name in self._touched(unit):
                touching[name].append(unit)
        ordered: dict[Unit, None] = {}
        pending = deque(found)
        while pending:
            for name in self._touched(pending.popleft()):
                fresh = [unit for unit in reversed(touching.pop(name, [])) if unit not in ordered]
                ordered.update(dict.fromkeys(fresh))
                pending.extend(fresh)
        return [*ordered, *(unit for unit in reversed(rest) if unit not in ordered)]

    def _touched(self, unit: Unit) -> list[str]:
        return [*(name for index in unit.suspect for name in self.suspect.reads[index]), *unit.outputs]

    def nodes_of(self, units: Sequence[Unit]) -> list[pb.NodeProto]:
        return [self.suspect.nodes[index] for index in sorted({index for unit in units for index in unit.suspect})]
