"""A byte array as the memory of a program that calls zDNN."""

import math
import struct

import numpy as np
from helpers import floats

from checkmodel.nnpa import dlfloat16
from checkmodel.nnpa.emulation import zdnn

LAYOUTS = {"1D": 0, "2D": 1, "2DS": 2, "3D": 3, "3DS": 4, "4D": 6, "4DS": 7, "NHWC": 8, "NCHW": 9, "HWCK": 11}
FLOAT32, FLOAT16, BFLOAT16, INT32, INT8, VALID, SAME = 255, 254, 253, 252, 251, 0, 1
RANGE_VIOLATION, CONVERT_FAILURE = 0x20001, 0x100003
FIELDS = ("layout", "format", "type", "dim4", "dim3", "dim2", "dim1")
STEP = 2.0**-9


class Program:
    """It uses zDNN as compiled code does."""

    def __init__(self, level=17):
        self.bytes, self.level, self.shapes = bytearray(64), level, {}
        self.spelling, self.last, self.was_marked = "zdnnx_{}", None, False

    def read(self, address, size):
        assert address + size <= len(self.bytes)
        return self.bytes[address : address + size]

    def write(self, address, data):
        assert address + len(data) <= len(self.bytes)
        self.bytes[address : address + len(data)] = data

    def place(self, data, alignment=8):
        self.bytes += bytes(-len(self.bytes) % alignment) + data
        return len(self.bytes) - len(data)

    def call(self, name, *words, number=0.0):
        self.last = zdnn.call(self, self.level, self.spelling.format(name), [*words, *[0xBAD] * 11][:11], number)
        return self.last.returned

    def empty(self, layout, shape, info=None, kind=FLOAT32):
        own, transformed = self.place(bytes(28)), self.place(bytes(28))
        self.call("init_pre_transformed_desc", LAYOUTS[layout], kind, own, *shape)
        if info is None:
            self.call("generate_transformed_desc", own, transformed)
        else:
            self.call("generate_transformed_desc_concatenated", own, info, transformed)
        size = self.call("getsize_ztensor", transformed)
        tensor = self.place(struct.pack(">4Q32x", own, transformed, size, self.place(bytes(size), 4096)))
        self.shapes[tensor] = shape, ">f4" if kind == FLOAT32 else ">f2"
        return tensor

    def stick(self, layout, *arrays, info=None, call="transform_ztensor", kind=FLOAT32):
        tensor = self.empty(layout, arrays[0].shape, info, kind)
        if layout == "4DS" and arrays[0].shape[1] > 1:  # zDNN takes the directions as they lie on NNPA
            arrays = [np.pad(arrays[0], [(0, 0)] * 3 + [(0, -arrays[0].shape[3] % 64)]).swapaxes(1, 2)]
        self.call(call, tensor, *(self.place(array.astype(self.shapes[tensor][1]).tobytes()) for array in arrays))
        self.was_marked = self.read(tensor + 32, 1) == b"\1"
        self.write(tensor + 32, b"\1")  # compiled code describes it anew for each call, whatever the status was
        return tensor

    def quantised(self, layout, array, transform, scale=1.0, offset=0.0, clip=(-128, 127)):
        """`transform` is 0 for DLFloat16, 1 for bytes and 2 for weights. For a shape, it stays empty."""
        shape, is_of_bytes = getattr(array, "shape", array), getattr(array, "dtype", None) == np.int8
        own, transformed = self.place(bytes(28)), self.place(bytes(28))
        self.call("init_pre_transformed_desc", LAYOUTS[layout], INT8 if is_of_bytes else FLOAT32, own, *shape)
        self.call("generate_quantized_transformed_desc", own, transform, transformed)
        size = self.call("getsize_ztensor", transformed)
        fields = struct.pack(">4Q4x2f20x", own, transformed, size, self.place(bytes(size), 4096), scale, offset)
        self.shapes[tensor := self.place(fields)] = shape, ">f4"
        if shape is not array:
            data = self.place(array.astype("i1" if is_of_bytes else ">f4").tobytes())
            self.call("transform_quantized_ztensor", tensor, 1, *(edge % 2**64 for edge in clip), data)
        return tensor

    def unstick(self, tensor):
        shape, dtype = self.shapes[tensor]
        target = self.place(bytes(size := math.prod(shape) * np.dtype(dtype).itemsize))
        self.call("transform_origtensor", tensor, target)
        return np.frombuffer(self.read(target, size), dtype).reshape(shape)

    def compute(self, name, layout, shape, *words, number=0.0):
        result = self.empty(layout, shape)
        assert self.call(name, *words, result, number=number) == 0
        return self.unstick(result)

    def descriptor(self, tensor):
        return struct.unpack(">7I", self.read(struct.unpack(">Q", self.read(tensor + 8, 8))[0], 28))

    def redescribe(self, tensor, field, value, own=False):
        """Changes one number of its transformed descriptor, or of its own."""
        (address,) = struct.unpack(">Q", self.read(tensor + (0 if own else 8), 8))
        self.write(address + 4 * FIELDS.index(field), struct.pack(">I", value))

    def raw(self, tensor):
        size, address = struct.unpack(">2Q", self.read(tensor + 16, 16))
        return self.read(address, size)

    def buffer(self, tensor):
        return dlfloat16.decode(np.frombuffer(self.raw(tensor), ">u2"))


def held(*shape, seed=0, scale=1.0):
    """Values that DLFloat16 holds exactly."""
    return dlfloat16.round_constant(floats(*shape, seed=seed, scale=scale)).astype(np.float64)


def assert_rounded_once(actual, exact):
    assert actual.shape == exact.shape
    assert np.array_equal(actual, dlfloat16.round_constant(actual.astype(np.float32)))
    np.testing.assert_allclose(actual, exact, rtol=STEP / 2 * 1.01, atol=2e-5)
