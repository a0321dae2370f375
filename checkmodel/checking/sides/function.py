"""A callable as the reference, such as the torch.nn.Module that the model was exported from."""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from checkmodel.backends.device import TF32
from checkmodel.checking.sides import torch_device
from checkmodel.checking.sides.causal_model import is_causal_model, with_flat_cache
from checkmodel.checking.steps.layout import Layout
from checkmodel.execution.requests import Outcome
from checkmodel.tensors import datasets, frameworks
from checkmodel.tensors.tensor import Tensor, Value, Values, to_python
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Signature
from checkmodel.values.results import DeviceFormat, Failure, Notice, SideSummary


class _Raised(Exception):
    """The callable did."""


class Framework:
    """It is the user's own code, so it runs in this process, on the caller's thread, and without a deadline."""

    def __init__(self, function: Callable[..., Any], signature: Signature, cast: bool, layout: Layout | None) -> None:
        self._function, self._signature, self._cast = function, signature, cast
        has_cache = layout and layout.decoder and is_causal_model(function)
        self._adapter = with_flat_cache(function, layout) if layout and has_cache else None
        self._modules = list(_modules_of(function))
        self._keywords = _keywords_for(function, [port.name for port in signature.inputs])
        name = getattr(function, "__qualname__", type(function).__name__).rpartition("<locals>.")[2]
        self._device = device = torch_device.device_of(self._modules)
        self.side = SideSummary("golden", version=f"the callable {name}", device=torch_device.gpu_name(device))
        if torch_device.operators_in_tf32(device):  # for whoever loads it as a saved reference
            in_tf32 = DeviceFormat("CUDA", TF32.name, TF32.epsilon, TF32.smallest, "operands")
            self.side = replace(self.side, device_format=in_tf32)
        # A plain function does not say which arrays it takes, so its first successful call settles that.
        self._takes_torch = [True] if _is_module(function) else [False]
        if frameworks.loaded_torch() and not _is_module(function):
            self._takes_torch = [True, False] if self._modules or _mentions_torch(function) else [False, True]

    def run(self, sets: Sequence[Values], keep_going: bool = False) -> Outcome:
        outputs, rejected = list[Values](), dict[int, str]()
        with self._evaluating():
            for trial, inputs in enumerate(sets):
                try:
                    outputs.append(self._outputs(inputs))
                except _Raised as error:
                    if not keep_going:
                        return Outcome(failure=Failure("reference", "run", "error", str(error), trial=trial))
                    outputs.append({})
                    rejected[trial] = str(error)
        return Outcome(outputs, rejected=rejected, warnings=self._warnings(outputs))

    def _warnings(self, outputs: list[Values]) -> list[Notice]:
        is_training = any(inner.training for module in self._modules for inner in module.modules())
        message = "the golden module is in training mode, and was run as after eval()"
        return [Notice("reference-differs", message)] if is_training and any(outputs) else []

    @contextlib.contextmanager
    def _evaluating(self) -> Iterator[None]:
        """In training mode, dropout would give a false mismatch, and batch normalisation would learn from noise."""
        training = [inner for module in self._modules for inner in module.modules() if inner.training]
        try:
            for module in training:
                module.training = False
            with frameworks.loaded_torch().no_grad() if self._modules else contextlib.nullcontext(), _unfused():
                yield
        finally:
            for module in training:
                module.training = True

    def _outputs(self, inputs: Values) -> Values:
        ports = self._signature.outputs
        returned = self._call(inputs)
        try:
            entries = datasets.from_python(returned, ports, has_own_keys=True)
        except UsageError as error:
            raise UsageError(f"golden returned something that is no ONNX value: {error}") from None
        if not entries:
            raise UsageError("golden returned nothing to compare with")
        # It may write into the same arrays when it is called again.
        return datasets.pair_names(copy.deepcopy(entries), [port.name for port in ports], "what golden returned")

    def _call(self, inputs: Values) -> Any:
        complaints = []
        for takes_torch in self._takes_torch:
            arguments = [self._argument(inputs[port.name], takes_torch) for port in self._signature.inputs]
            try:
                if self._adapter:
                    names = (port.name for port in self._signature.inputs)
                    returned = self._adapter(dict(zip(names, arguments, strict=True)))
                elif self._keywords:
                    returned = self._function(**dict(zip(self._keywords, arguments, strict=True)))
                else:
                    returned = self._function(*arguments)
            except Exception as error:
                kind = f" (given {'PyTorch tensors' if takes_torch else 'NumPy arrays'})"
                complaints.append(f"{traceback.format_exception_only(error)[0].strip()}{kind}")
            else:
                self._takes_torch = [takes_torch]
                return returned
        raise _Raised("\n".join(complaints))

    def _argument(self, value: Value, takes_torch: bool) -> Any:
        if isinstance(value, list):
            return [self._argument(item, takes_torch) for item in value]
        if not isinstance(value, Tensor):
            return to_python(value)
        if not takes_torch or value.dtype.kind == "string":
            return value.numpy().copy()
        tensor = frameworks.to_torch(value.dtype, value.stored())
        weight = next((own for module in self._modules for own in module.parameters()), None)
        if self._cast and weight is not None and tensor.is_floating_point() and weight.is_floating_point():
            tensor = tensor.to(weight.dtype)
        return tensor if self._device is None else tensor.to(self._device)


def weight_types(function: Any) -> set[str]:
    """Of the PyTorch modules that it is or calls, by name."""
    return {str(own.dtype).removeprefix("torch.") for module in _modules_of(function) for own in module.parameters()}


def tf32_operators(function: Any) -> frozenset[str]:
    """Those that its modules multiply in TF32, where they live on a GPU."""
    return torch_device.operators_in_tf32(torch_device.device_of(list(_modules_of(function))))


def _unfused() -> Any:
    """A context in which PyTorch's attention layers take the path that is exported. The fused one zeroes padding.

    They avoid that under any function mode. This one changes nothing, and unlike their switch it is not global.
    """
    torch = frameworks.loaded_torch()
    return torch.overrides.BaseTorchFunctionMode() if torch else contextlib.nullcontext()


def _is_module(thing: Any) -> bool:
    torch = frameworks.loaded_torch()
    return torch is not None and isinstance(thing, torch.nn.Module)


def _mentioned(function: Any) -> list[Any]:
    """Itself, and what it is bound to or names."""
    if isinstance(function, functools.partial):
        return [*_mentioned(function.func), *function.args, *function.keywords.values()]
    if inspect.ismethod(function):
        return [function.__self__, *_mentioned(function.__func__)]
    if not inspect.isfunction(function):
        return [function]
    names = inspect.getclosurevars(function)
    return [*names.nonlocals.values(), *names.globals.values(), *(function.__defaults__ or ())]


def _modules_of(function: Any) -> Iterator[Any]:
    return filter(_is_module, _mentioned(function))


def _mentions_torch(function: Any) -> bool:
    homes = (
        thing.__name__ if inspect.ismodule(thing) else getattr(thing, "__module__", None)
        for thing in _mentioned(function)
    )
    return any(str(home).partition(".")[0] == "torch" for home in homes)


def _keywords_for(function: Any, names: list[str]) -> list[str] | None:
    """Its parameters that the inputs are named after, if they all are. Whoever runs the model goes by those too."""
    try:
        parameters = inspect.signature(function.forward if _is_module(function) else function).parameters.values()
    except (TypeError, ValueError):  # a built-in one has no signature
        return None
    keywords = [own.name for own in parameters if own.kind in (own.POSITIONAL_OR_KEYWORD, own.KEYWORD_ONLY)]
    # PyTorch's exporter writes them in lower case.
    by_input = {keyword.lower(): keyword for keyword in keywords} | {keyword: keyword for keyword in keywords}
    found = [by_input[name] for name in names if name in by_input]
    return found if len(set(found)) == len(names) else None
