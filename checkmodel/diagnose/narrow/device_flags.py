"""A side whose device is told to treat some nodes otherwise."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from checkmodel.backends.api import Backend
from checkmodel.backends.device import Device, SaveFile
from checkmodel.checking.case_files import privacy_of
from checkmodel.checking.plan.plan import Plan
from checkmodel.diagnose.experiments.runs import Experiments
from checkmodel.diagnose.narrow.exempt_nodes import Exempting
from checkmodel.diagnose.problem import Problem
from checkmodel.diagnose.reproducer.writer import free_paths
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.names import named_copy
from checkmodel.graph.rewrite.eight_bits import INTEGER_PRODUCTS, with_quantised_products
from checkmodel.system.files import write_text
from checkmodel.tensors.protos import pb
from checkmodel.values.case import Flags

Nodes = Sequence[pb.NodeProto]
Treatment = Callable[[Device, Nodes, Model, SaveFile], Flags | None]


def on_the_cpu(device: Device, nodes: Nodes, model: Model, save: SaveFile) -> Flags | None:
    return device.keep_off(nodes, model, save)


def unquantised(device: Device, nodes: Nodes, model: Model, save: SaveFile) -> Flags | None:
    return device.keep_unquantised(nodes, model, save)


def treating(experiments: Experiments, backend: Backend, how: Treatment, nodes: Nodes) -> Backend | None:
    """The same side with these nodes treated so. None if it has no way to."""
    if not nodes:
        return backend
    device = backend.describe_device()
    added = how(device, nodes, experiments.plan.test_model, experiments.files.save_file) if device else None
    return experiments.variant(backend, (*backend.given_flags, *added)) if added else None


def lasting_flags(plan: Plan, device: Device, how: Treatment, nodes: Nodes) -> str | None:
    """By a file that outlives the diagnosis, if one may be written."""

    def save(name: str, text: str) -> Path:
        folder = plan.case.reproducer or plan.cache.keepsakes("device-configs")
        paths = free_paths(folder, Path(name).stem, Path(name).suffix)
        path = next(path for path in paths if not path.exists() or path.read_bytes() == text.encode())
        write_text(path, text, privacy_of(plan.case))
        return path

    may_write = plan.case.reproducer or not plan.case.no_cache
    return shlex.join(how(device, nodes, plan.test_model, save) or ()) if may_write else None


def quantised_among(problem: Problem, nodes: Nodes) -> list[pb.NodeProto]:
    """The float products that the suspect has computed in 8 bits."""
    names = set(placed.quantised) if (placed := problem.outcome.accelerator) else set()
    return [node for node in nodes if node.name in names and walk.operator(node) not in INTEGER_PRODUCTS]


def on_the_device(experiments: Experiments, problem: Problem, plan: Plan, how: Treatment) -> Exempting:
    def exempting(nodes: Nodes) -> Plan | None:
        backend = treating(experiments, problem.suspect, how, nodes)
        return plan.with_test_backend(backend) if backend else None

    return exempting


def in_a_simulation(experiments: Experiments, problem: Problem, device: Device, how: Treatment) -> Exempting | None:
    """A simulation has no 8 bits, so it gets a model that rounds to them in the nodes that are not exempt."""
    if (named := device.simulation()) is None or (simulator := experiments.backend(*named)) is None:
        return None
    plan, nodes = problem.plan, list(walk.all_nodes(named_copy(problem.plan.test_model.proto)))
    products = {node.name for node in quantised_among(problem, nodes)}
    proto = experiments.files.adopt(plan.test_model) if products else None

    def exempting(exempt: Nodes) -> Plan | None:
        backend = treating(experiments, simulator, how, exempt) if how is on_the_cpu else simulator
        if backend is None or proto is None or device.eight_bits is None:
            return plan.with_test_backend(backend) if backend else None
        left = products - {node.name for node in exempt}
        rounding = with_quantised_products(proto, left, device.eight_bits.is_symmetric)
        return plan.with_test_backend(backend).with_test_model(experiments.files.write(rounding, plan.test_model)())

    return exempting
