import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from checkmodel.tensors.growing import Restorer, shortened
from checkmodel.tensors.tensor import Tensor

_STEPS = st.lists(st.tuples(st.integers(-1, 3), st.none() | st.integers(0, 100)), min_size=1, max_size=12)


@given(st.integers(0, 2), _STEPS)
def test_a_state_comes_back_bit_for_bit_however_it_grows_or_is_rewritten(axis, steps):
    random, restorer, before, sent, received = np.random.default_rng(0), Restorer(), {}, [], []
    state = np.ones((2, 2, 2), np.float32)
    for growth, rewritten in steps:
        shape = [max(growth, 0) if at == axis else 2 for at in range(3)]
        state = np.concatenate([state, random.choice(np.float32([0.0, -0.0, np.nan, 1]), shape)], axis)
        if growth < 0 and state.shape[axis] > 1:
            state = np.delete(state, 0, axis)
        if rewritten is not None:
            state.flat[rewritten % state.size] *= -1
        outputs = {"cache": Tensor.from_numpy(state.copy())}
        received.append(restorer.restored(shortened(outputs, before), ["cache"])["cache"])
        sent.append(state.copy())
        before = outputs
    assert [(own.shape, own.numpy().tobytes()) for own in received] == [(own.shape, own.tobytes()) for own in sent]
