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
from checkmodel.diagnose.problem import Problem
from checkmodel.diagnose.reproducer.writer import free_paths
from checkmodel.graph import walk
from checkmodel.graph.model import Model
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


def simulating(experiments: Experiments, problem: Problem, simulator: Backend, exempt: Nodes) -> Plan:
    """A simulation has no 8 bits, so it gets a model that rounds to them, apart from the `exempt` nodes."""
    plan, device = problem.plan.with_test_backend(simulator), problem.narrow_device
    if not (device and device.eight_bits and (placed := problem.outcome.accelerator) and placed.quantised):
        return plan
    proto = experiments.files.adopt(plan.test_model)
    names = {node.name for node in quantised_among(problem, list(walk.all_nodes(proto)))}
    proto = with_quantised_products(proto, names - {node.name for node in exempt}, device.eight_bits.is_symmetric)
    return plan.with_test_model(experiments.files.write(proto, plan.test_model)())
