"""Runs loops, loads and stores. Each operation is read once, into a function of the values so far."""

from __future__ import annotations

import operator
import re
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from checkmodel.backends.onnx_mlir import onnx_dialect
from checkmodel.backends.onnx_mlir.loop_ir import affine, memory, scalars
from checkmodel.backends.onnx_mlir.loop_ir.affine import Expression, Scope
from checkmodel.backends.onnx_mlir.loop_ir.memory import Buffer, Memref, Undefined
from checkmodel.backends.onnx_mlir.loop_ir.syntax import Module, Operation, Unreadable, read_module
from checkmodel.backends.onnx_mlir.onnx_dialect import VALUE, numpy_type, split_list
from checkmodel.backends.traces import Interpretation
from checkmodel.tensors.dtypes import Array
from checkmodel.tensors.tensor import Tensor, Value, Values
from checkmodel.values.errors import StageFailure

_Step = Callable[[Scope], Any]
_Block = Callable[[Scope], list[Any]]  # returns what it yields
_ENDS = ("return", "func.return", "scf.yield", "affine.yield", "krnl.yield")
_WITHOUT_EFFECT = ("krnl.define_loops", "krnl.unroll", "onnx.NoValue")
_UNCHANGED = ("builtin.unrealized_conversion_cast", "memref.cast")
_FREED = Undefined("reads memory that it has freed", is_out_of_bounds=True)


def interpret(path: Path, inputs: Values, seconds: float) -> Interpretation:
    try:
        with path.open(errors="replace") as lines, np.errstate(all="ignore"):
            return _Interpreter(read_module(lines), time.monotonic() + seconds).run(inputs)
    except Unreadable as error:
        raise StageFailure(str(error), unsupported=True) from None
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError):
        # As for another release's spelling, a division by zero, or a loop whose bound is undefined.
        raise StageFailure("it has an operation that checkmodel cannot carry out", unsupported=True) from None


def _memref_types(text: str) -> Iterator[tuple[list[str], str]]:
    """The sizes and the element type of each."""
    for kind in re.findall(r"memref<([^>]*)>", text):
        if not (found := re.fullmatch(r"((?:(?:\d+|\?)x)*)(\w+)", kind)):
            raise Unreadable("it has buffers with a layout of their own")
        yield found[1].split("x")[:-1], found[2]


def _input(name: str, value: Value) -> Memref:
    if not isinstance(value, Tensor) or value.dtype.ml_name:
        raise Unreadable("it takes values that are no plain numbers")
    return memory.holding(value.numpy(), f"the input {name!r}")


def _setting(results: Sequence[str], compute: Expression) -> _Step:
    (name,) = results

    def step(scope: Scope) -> None:
        scope[name] = compute(scope)

    return step


def _defined(value: Any) -> Any:
    if type(value) is Undefined:
        raise Unreadable(f"it {value.cause}, and decides by that what to do")
    return value


class _Interpreter:
    def __init__(self, module: Module, deadline: float) -> None:
        (self._maps, self._function), self._deadline = module, deadline
        self._strays: dict[str, str] = {}  # the first read and the first write where it has no right to
        # Krnl declares a loop's bounds in one operation, and may run it in an inner one.
        self._loops: dict[str, tuple[str, Expression, Expression]] = {}
        self._blocks: dict[str, tuple[str, str, int]] = {}

    def run(self, inputs: Values) -> Interpretation:
        taken, _, given = self._function.text.partition(" -> ")
        body, names = self._block(self._function.regions[0]), re.findall(r"(%\w+): ", taken)
        returned = body({name: _input(*item) for name, item in zip(names, inputs.items(), strict=True)})
        kinds = [numpy_type(kind) for _, kind in _memref_types(given)]
        arrays = [memory.as_array(*pair) for pair in zip(returned, kinds, strict=True)]
        undefined = next((cell for own in returned for cell in own.cells if type(cell) is Undefined), Undefined(""))
        return Interpretation(
            [Tensor.from_numpy(values) for values, _ in arrays],
            [marks for _, marks in arrays],
            undefined.cause,
            undefined.is_out_of_bounds,
            self._strays,
        )

    def _block(self, operations: Sequence[Operation]) -> _Block:
        yielded = [name for own in operations if own.name in _ENDS for name in own.operands]
        steps = [step for own in operations if own.name not in _ENDS + _WITHOUT_EFFECT and (step := self._step(own))]

        def block(scope: Scope) -> list[Any]:
            for step in steps:
                step(scope)
            return [scope[name] for name in yielded]

        return block

    def _step(self, operation: Operation) -> _Step | None:
        if operation.name in _UNCHANGED:
            return _setting(operation.results, operator.itemgetter(*operation.operands))
        if reader := _READERS.get(operation.name):
            return reader(self, operation)
        if function := scalars.function_of(operation):
            return self._scalar(operation, function)
        if called := re.search(r'funcName = "(\w+)"|^@(\w+)', operation.text):
            raise Unreadable(f"it calls the runtime's {called[1] or called[2]}")
        raise Unreadable(f"it has {operation.name}")

    def _scalar(self, operation: Operation, function: scalars.Function) -> _Step:
        (result,), (first, *others) = operation.results, operation.operands
        if not others:
            return _setting([result], lambda scope: a if type(a := scope[first]) is Undefined else function(a))
        (second,) = others

        def step(scope: Scope) -> None:
            a, b = scope[first], scope[second]
            scope[result] = a if type(a) is Undefined else b if type(b) is Undefined else function(a, b)

        return step

    def select(self, operation: Operation) -> _Step:
        test, first, second = operation.operands
        return _setting(
            operation.results,
            lambda scope: own if type(own := scope[test]) is Undefined else scope[first if own else second],
        )

    def constant(self, operation: Operation) -> _Step:
        text, _, kind = operation.text.partition(" : ")
        if kind.startswith("f"):
            number = numpy_type(kind).type(onnx_dialect.read_number(text, numpy_type(kind)))
        else:
            number = scalars.signed(scalars.width(kind))(int(text)) if kind else -(text == "true")
        return _setting(operation.results, lambda _: number)

    def weights(self, operation: Operation) -> _Step:
        ((sizes, _),) = _memref_types(operation.text)
        array: Array = onnx_dialect.dense(operation.text).reshape(list(map(int, sizes)))
        memref = memory.holding(array, "a constant")
        return _setting(operation.results, lambda _: memref)

    def apply(self, operation: Operation) -> _Step:
        choose = max if operation.name == "affine.max" else min
        return _setting(operation.results, affine.extreme(choose, operation.text, self._maps))

    def _loop(
        self, variable: str, bounds: tuple[Expression, Expression, Expression], carried: Sequence[str], body: _Block
    ) -> _Block:
        def loop(scope: Scope) -> list[Any]:
            for count, scope[variable] in enumerate(range(*(bound(scope) for bound in bounds))):
                if not count % 1024 and time.monotonic() > self._deadline:
                    raise Unreadable("it takes too long to interpret")
                if yielded := body(scope):
                    scope.update(zip(carried, yielded, strict=True))
            scope.pop(variable, None)  # so that IR which is misread gives no answer
            return [scope[name] for name in carried]

        return loop

    def _carrying(self, operation: Operation, nest: Callable[[list[str]], _Block]) -> _Step:
        """`nest` makes the loops, given the names of the values that pass from one iteration to the next."""
        pairs = re.findall(r"(%\w+) = (%[\w.#-]+)", operation.text.partition("iter_args")[2])
        loops = nest([name for name, _ in pairs])

        def step(scope: Scope) -> None:
            scope.update([(name, scope[first]) for name, first in pairs])
            scope.update(zip(operation.results, loops(scope), strict=True))

        return step

    def _range(self, text: str) -> tuple[Expression, Expression]:
        low, high = text.split(" to ")
        return affine.extreme(max, low, self._maps), affine.extreme(min, high, self._maps)

    def plain_loop(self, operation: Operation) -> _Step:
        variable, _, text = re.split(r" iter_args| : | \{", operation.text)[0].partition(" = ")
        text, _, stride = text.partition(" step ")
        bounds, body = (*self._range(text), affine.expression(stride or "1")), self._block(operation.regions[0])
        return self._carrying(operation, lambda carried: self._loop(variable, bounds, carried, body))

    def krnl_loops(self, operation: Operation) -> _Step:
        chosen, _, declared = re.split(r" iter_args|\{$", operation.text)[0].partition(" with ")
        for entry in split_list(declared.strip()[1:-1]):
            loop, variable, text = re.split(" -> | = ", entry)
            self._loops[loop] = (variable, *self._range(text))
        loops = [self._krnl_loop(name) for name in VALUE.findall(chosen)]
        body = self._block(operation.regions[0])

        def nest(carried: list[str]) -> _Block:
            inner = body
            for variable, bounds in reversed(loops):
                inner = self._loop(variable, bounds, carried, inner)
            return inner

        return self._carrying(operation, nest)

    def _krnl_loop(self, name: str) -> tuple[str, tuple[Expression, Expression, Expression]]:
        if name not in self._blocks:
            variable, low, high = self._loops[name]
            return variable, (low, high, lambda _: 1)
        whole, outer, size = self._blocks[name]
        variable, low, high = self._loops[whole]
        if name == outer:
            return name, (low, high, lambda _: size)
        return variable, (operator.itemgetter(outer), lambda scope: min(scope[outer] + size, high(scope)), lambda _: 1)

    def tile(self, operation: Operation) -> None:
        whole, size = operation.text.split()[:2]
        self._blocks.update(dict.fromkeys(operation.results, (whole, operation.results[0], int(size))))

    def induction(self, operation: Operation) -> _Step:
        pairs = [
            (result, self._krnl_loop(loop)[0])
            for result, loop in zip(operation.results, operation.operands, strict=True)
        ]
        return lambda scope: scope.update([(result, scope[variable]) for result, variable in pairs])

    def branch(self, operation: Operation) -> _Step:
        (test,), (then, otherwise) = operation.operands, map(self._block, [*operation.regions, []][:2])
        return lambda scope: scope.update(
            zip(operation.results, (then if _defined(scope[test]) else otherwise)(scope), strict=True)
        )

    def region(self, operation: Operation) -> _Step:
        return self._block(operation.regions[0])

    def allocate(self, operation: Operation) -> _Step:
        ((sizes, _),), given = _memref_types(operation.text), iter(operation.operands)
        parts = [affine.expression(next(given, "") if size == "?" else size) for size in sizes]
        return _setting(operation.results, lambda scope: memory.allocate([_defined(part(scope)) for part in parts]))

    def _free(self, buffer: Buffer) -> None:
        if not buffer.is_writable or buffer.is_freed:
            self._strays.setdefault("write", f"frees {buffer.title}, which it does not own")
        buffer.cells[:], buffer.is_freed = [_FREED] * len(buffer.cells), True

    def free(self, operation: Operation) -> _Step:
        (name,) = operation.operands
        return lambda scope: self._free(scope[name].buffer)

    def clone(self, operation: Operation) -> _Step:
        (name,) = operation.operands

        def cloned(scope: Scope) -> Memref:
            copy = memory.allocate(scope[name].sizes)
            copy.buffer.cells[:] = scope[name].cells
            return copy

        return _setting(operation.results, cloned)

    def size(self, operation: Operation) -> _Step:
        name, axis = operation.operands
        return _setting(operation.results, lambda scope: scope[name].sizes[scope[axis]])

    def view(self, operation: Operation) -> _Step:
        name, lists = operation.operands[0], re.findall(r"\[([^]]*)\]", operation.text)[:3]
        (offset,), sizes, strides = ([affine.expression(part) for part in split_list(own)] for own in lists)
        return _setting(
            operation.results,
            lambda scope: Memref(
                scope[name].buffer, offset(scope), [own(scope) for own in sizes], [own(scope) for own in strides]
            ),
        )

    def _place(self, text: str) -> tuple[str, Expression]:
        """Of `%buffer[%i, %j]`: the buffer's name, and the element's position in it."""
        name, _, rest = text.partition("[")
        parts = [affine.expression(part) for part in split_list(rest.partition("]")[0])]

        def position(scope: Scope) -> Any:
            _, at, _, strides = scope[name]
            for part, stride in zip(parts, strides, strict=True):
                if type(index := part(scope)) is Undefined:
                    return index
                at += index * stride
            return at

        return name, position

    def _read(self, buffer: Buffer, at: Any) -> Any:
        if type(at) is Undefined:
            return at
        if 0 <= at < len(buffer.cells):
            return buffer.cells[at]
        cause = f"reads {'before the start' if at < 0 else 'past the end'} of {buffer.title}"
        self._strays.setdefault("read", cause)
        return Undefined(cause, is_out_of_bounds=True)

    def _write(self, buffer: Buffer, at: int, value: Any) -> None:
        if not 0 <= _defined(at) < len(buffer.cells):
            self._strays.setdefault(
                "write", f"writes {'before the start' if at < 0 else 'past the end'} of {buffer.title}"
            )
            return
        if not buffer.is_writable:
            self._strays.setdefault("write", f"writes into {buffer.title}")
        buffer.cells[at] = value

    def load(self, operation: Operation) -> _Step:
        name, position = self._place(operation.text)
        return _setting(operation.results, lambda scope: self._read(scope[name].buffer, position(scope)))

    def store(self, operation: Operation) -> _Step:
        value, _, target = operation.text.partition(", ")
        name, position = self._place(target)
        return lambda scope: self._write(scope[name].buffer, position(scope), scope[value])

    def _fill(self, target: Memref, start: int, cells: Sequence[Any]) -> None:
        for at, cell in enumerate(cells, target.offset + start):
            self._write(target.buffer, at, cell)

    def fill(self, operation: Operation) -> _Step:
        name, value = operation.operands
        return lambda scope: self._fill(scope[name], 0, [scope[value]] * len(scope[name].cells))

    def copy(self, operation: Operation) -> _Step:
        source, target = operation.operands
        return lambda scope: self._fill(scope[target], 0, scope[source].cells)

    def copy_part(self, operation: Operation) -> _Step:
        names = operation.operands

        def step(scope: Scope) -> None:
            target, source, count, to, start = (scope[name] for name in names)
            places = range(source.offset + start, source.offset + start + min(count, len(target.buffer.cells) + 1))
            self._fill(target, to, [self._read(source.buffer, at) for at in places])

        return step


_READERS: dict[str, Callable[[_Interpreter, Operation], _Step | None]] = {
    name: reader
    for names, reader in {
        "arith.constant": _Interpreter.constant,
        "arith.select": _Interpreter.select,
        "krnl.global": _Interpreter.weights,
        "affine.apply affine.min affine.max": _Interpreter.apply,
        "affine.for scf.for": _Interpreter.plain_loop,
        "krnl.iterate": _Interpreter.krnl_loops,
        "krnl.block": _Interpreter.tile,
        "krnl.get_induction_var_value": _Interpreter.induction,
        "scf.if": _Interpreter.branch,
        "krnl.region": _Interpreter.region,
        "memref.alloc memref.alloca": _Interpreter.allocate,
        "memref.dealloc": _Interpreter.free,
        "bufferization.clone": _Interpreter.clone,
        "memref.dim": _Interpreter.size,
        "memref.reinterpret_cast": _Interpreter.view,
        "krnl.load affine.load memref.load": _Interpreter.load,
        "krnl.store affine.store memref.store": _Interpreter.store,
        "krnl.memset": _Interpreter.fill,
        "memref.copy": _Interpreter.copy,
        "krnl.memcpy": _Interpreter.copy_part,
    }.items()
    for name in names.split()
}
