"""LSTM and GRU. zDNN runs them as a series of NNPA calls, so both products and the states are rounded at each step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from checkmodel.nnpa import dlfloat16
from checkmodel.nnpa.emulation.arithmetic import sigmoid
from checkmodel.nnpa.emulation.descriptors import padded
from checkmodel.nnpa.emulation.refusal import one_of
from checkmodel.nnpa.emulation.transforms import side_by_side
from checkmodel.nnpa.emulation.ztensor import ZTensor, require_work_area
from checkmodel.tensors.dtypes import Array

_RUNS_BACKWARDS = {0: [False], 1: [True], 2: [False, True]}  # by zDNN's direction

States = list[Array]  # the hidden state, and an LSTM's cell


class _Cell(NamedTuple):
    gates: int
    step: Callable[[Array, Array, States], States]  # from each gate's product with the input, and with the state


def _lstm_step(fresh: Array, carried: Array, states: States) -> States:
    forget, entry, candidate, output = fresh + carried
    cell = sigmoid(forget) * states[1] + sigmoid(entry) * np.tanh(candidate)
    return [sigmoid(output) * np.tanh(cell), cell]


def _gru_step(fresh: Array, carried: Array, states: States) -> States:
    update, reset = sigmoid(fresh[:2] + carried[:2])
    return [(1 - update) * np.tanh(fresh[2] + reset * carried[2]) + update * states[0]]


def lstm(
    inputs: ZTensor,
    hidden: ZTensor,
    cell: ZTensor,
    weights: ZTensor,
    biases: ZTensor,
    hidden_weights: ZTensor,
    hidden_biases: ZTensor,
    direction: int,
    work: int,
    result: ZTensor,
    last_cell: ZTensor,
) -> None:
    require_work_area(work)
    parameters = (weights, biases, hidden_weights, hidden_biases)
    ends = _run(_Cell(4, _lstm_step), inputs, [hidden, cell], parameters, direction, result)
    last_cell.store(_joined([states[1][None] for states in ends]))


def gru(
    inputs: ZTensor,
    hidden: ZTensor,
    weights: ZTensor,
    biases: ZTensor,
    hidden_weights: ZTensor,
    hidden_biases: ZTensor,
    direction: int,
    work: int,
    result: ZTensor,
) -> None:
    require_work_area(work)
    _run(_Cell(3, _gru_step), inputs, [hidden], (weights, biases, hidden_weights, hidden_biases), direction, result)


def _run(
    cell: _Cell, inputs: ZTensor, starts: list[ZTensor], parameters: Sequence[ZTensor], direction: int, result: ZTensor
) -> list[States]:
    """Stores the hidden states, and returns each direction's last states."""
    one_of("direction", direction, *_RUNS_BACKWARDS)
    _require_shapes(cell, inputs, starts, parameters, len(_RUNS_BACKWARDS[direction]))
    steps, size = inputs.dims[0], starts[0].dims[3]
    one_of("result's number of steps", result.dims[0], 1, steps)
    sequence = inputs.values()[:, 0]
    first_states = [tensor.values()[:, 0] for tensor in starts]
    weights, biases, hidden_weights, hidden_biases = (tensor.values()[:, 0] for tensor in parameters)

    def by_gate(products: Array) -> Array:
        return _rounded(products).reshape(len(products), cell.gates, -1)[..., :size].swapaxes(0, 1)

    histories, ends = [], []
    for way, backwards in enumerate(_RUNS_BACKWARDS[direction]):
        states, history = [state[way] for state in first_states], []
        for row in sequence[::-1] if backwards else sequence:
            fresh = by_gate(row @ weights[way] + biases[way])
            carried = by_gate(states[0] @ hidden_weights[way] + hidden_biases[way])
            states = list(map(_rounded, cell.step(fresh, carried, states)))
            history.append(states[0])
        wanted = history[-result.dims[0] :]
        histories.append(np.stack(wanted[::-1] if backwards else wanted))
        ends.append(states)
    result.store(_joined(histories))
    return ends


def _require_shapes(
    cell: _Cell, inputs: ZTensor, starts: list[ZTensor], parameters: Sequence[ZTensor], directions: int
) -> None:
    steps, _, batch, features = inputs.dims
    size = starts[0].dims[3]
    inputs.require_dims("input", (steps, 1, batch, features))
    for state in starts:
        state.require_dims("first state", (directions, 1, batch, size))
    rows = {"input weights": features, "input bias": 1, "hidden weights": size, "hidden bias": 1}
    for tensor, role in zip(parameters, rows, strict=True):
        tensor.require_dims(f"tensor of {role}", (directions, 1, rows[role], cell.gates * padded(size)))
    for tensor in (inputs, *starts, *parameters):
        tensor.require_fit()


def _rounded(values: Array) -> Array:
    return dlfloat16.decode(dlfloat16.encode(values, saturate=False))


def _joined(directions: list[Array]) -> Array:
    parts = [steps[:, None] for steps in directions]
    return side_by_side(parts) if len(parts) > 1 else parts[0]
