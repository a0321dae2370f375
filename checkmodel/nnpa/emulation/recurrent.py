"""LSTM and GRU. zDNN runs them as a series of NNPA calls, so both products and the states are rounded at each step."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from checkmodel.nnpa import dlfloat16, limits
from checkmodel.nnpa.emulation import sticks
from checkmodel.nnpa.emulation.arithmetic import sigmoid
from checkmodel.nnpa.emulation.descriptors import padded
from checkmodel.nnpa.emulation.refusal import at_most, one_of
from checkmodel.nnpa.emulation.transforms import side_by_side
from checkmodel.nnpa.emulation.ztensor import ZTensor, use_work_area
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
    parameters = (weights, biases, hidden_weights, hidden_biases)
    _run(_Cell(4, _lstm_step), inputs, [hidden, cell], parameters, direction, work, result, last_cell)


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
    parameters = (weights, biases, hidden_weights, hidden_biases)
    _run(_Cell(3, _gru_step), inputs, [hidden], parameters, direction, work, result)


def _run(
    cell: _Cell,
    inputs: ZTensor,
    starts: list[ZTensor],
    parameters: Sequence[ZTensor],
    direction: int,
    work: int,
    *results: ZTensor,
) -> None:
    """`results` are the hidden states, and an LSTM's last cell. What an early end does not reach stays unwritten."""
    one_of("direction", direction, *_RUNS_BACKWARDS)
    ways = _RUNS_BACKWARDS[direction]
    _require_shapes(cell, inputs, starts, parameters, len(ways))
    steps = inputs.dims[0]
    one_of("result's number of steps", results[0].dims[0], 1, steps)
    use_work_area(inputs.call, work, len(ways) * _work_bytes(cell, steps, starts[0]))
    sequence, first_states = inputs.values()[:, 0], [tensor.values()[:, 0] for tensor in starts]
    weights = [tensor.values()[:, 0] for tensor in parameters]
    kept = [results[0].dims[0], 1][: len(results)]  # of the steps
    values = [np.zeros((len(ways), count, *first_states[0].shape[1:]), np.float32) for count in kept]
    reached = [np.zeros(own.shape, bool) for own in values]
    for way, backwards in enumerate(ways):
        order, done = range(steps)[:: -1 if backwards else 1], 0
        run = _steps(cell, sequence[order], [state[way] for state in first_states], [own[way] for own in weights])
        for done, states in enumerate(run, 1):
            for state, own, marks in zip(states, values, reached, strict=True):
                # An LSTM writes its only hidden state at every step. The others wait in the work area.
                if own.shape[1] == steps or done == steps or (own is values[0] and len(results) > 1):
                    at = order[done - 1] if own.shape[1] == steps else 0
                    own[way, at], marks[way, at] = state, True
        if done < steps or np.isnan(states).any():
            inputs.call.leaves_the_range("result")
            if done < steps or way < len(ways) - 1:
                inputs.call.left_undone = "zDNN ends the layer early"
            break
    for result, own, marks in zip(results, values, reached, strict=True):
        result.store(_joined(own), reached=None if marks.all() else _joined(marks))


def _steps(cell: _Cell, sequence: Array, states: States, parameters: list[Array]) -> Iterator[States]:
    """Of one direction. zDNN multiplies all of the inputs first, and stops at the first call that leaves the range."""
    weights, biases, hidden_weights, hidden_biases = parameters
    size = states[0].shape[-1]

    def by_gate(products: Array) -> Array:
        return products.reshape(len(products), cell.gates, -1)[..., :size].swapaxes(0, 1)

    if np.isnan(from_inputs := dlfloat16.rounded(sequence @ weights + biases)).any():
        return
    for fresh in from_inputs:
        if np.isnan(carried := dlfloat16.rounded(states[0] @ hidden_weights + hidden_biases)).any():
            return
        states = list(map(dlfloat16.rounded, cell.step(by_gate(fresh), by_gate(carried), states)))
        yield states
        if np.isnan(states).any():
            return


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


def _work_bytes(cell: _Cell, steps: int, start: ZTensor) -> int:
    """For one direction: the gates of all inputs, which are one tensor, those of one state, and up to two states."""
    state = sticks.byte_count(start.descriptor._replace(dims=(1, *start.dims[1:])))
    at_most("inputs' product's size in bytes", steps * cell.gates * state, limits.TENSOR_BYTES)
    return ((steps + 1) * cell.gates + min(steps - 1, 2)) * state


def _joined(directions: Array) -> Array:
    parts = [steps[:, None] for steps in directions]
    return side_by_side(parts) if len(parts) > 1 else parts[0]
