"""A sketch's values. Weights are drawn as inputs are, so that a scale is positive and an index is in range."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np

from checkmodel.graph.model import Model
from checkmodel.graph.read.traits import traits_of
from checkmodel.graph.read.usage import Usage
from checkmodel.graph.read.valid_values import valid_values
from checkmodel.graph.signature import tensor_type
from checkmodel.hunt.generator.sketch import Sketch
from checkmodel.hunt.generator.validity import Invalid
from checkmodel.inputs.drawing import draw
from checkmodel.inputs.recipe import Recipe
from checkmodel.inputs.styles import Style
from checkmodel.tensors import dtypes, pb_files
from checkmodel.tensors.tensor import Tensor
from checkmodel.values.ports import Port

# Bytes fill their range, except that x86 saturates a sum of two products with an int8 beyond 64, by design.
_LOWEST, _HIGHEST = {"int8": -60.0, "uint8": 0.0}, {"int8": 60.0, "uint8": 250.0}


class Drawing:
    """Making one raises Invalid."""

    def __init__(self, sketch: Sketch) -> None:
        self._sketch, self._fixed = sketch, dict[str, Tensor]()
        model, ports = sketch.bare_model(), []
        for name, source in sketch.sources.items():
            if source.values is None:
                ports.append(Port(name, source.dtype.code, source.shape))
                model.graph.input.add(name=name, type=tensor_type(source.dtype.code, source.shape))
            else:
                with np.errstate(all="ignore"):
                    self._fixed[name] = Tensor(source.dtype, source.shape, source.dtype.encode(source.values))
                model.graph.initializer.append(pb_files.to_proto(self._fixed[name], name))
        shapes = {port.name: sketch.sources[port.name].shape for port in ports}
        try:
            self.usage = Usage(Model(Path(), "", Path(), model), shapes)
            self._recipe = Recipe(ports, shapes, valid_values(self.usage, ports, shapes), {}, _LOWEST, _HIGHEST)
        except (IndexError, ZeroDivisionError):  # the rules expect a valid model
            raise Invalid("an axis or an operand is missing") from None

    @property
    def declared_inputs(self) -> list[Port]:
        """Those that are drawn, with their open sizes."""
        sources = self._sketch.sources
        inputs = (port for port in self._recipe.ports if sources[port.name].role == "input")
        return [Port(port.name, port.element_type, tuple(sources[port.name].dims)) for port in inputs]

    def recipe_of_inputs(self) -> Recipe:
        """With their traits. Weights keep their usual values in every input set."""
        ports = [port for port in self._recipe.ports if self._sketch.sources[port.name].role == "input"]
        is_narrow = any(dtypes.of_code(port.element_type).name == "float16" for port in self._recipe.ports)
        try:
            return replace(self._recipe, ports=ports, traits=traits_of(self.usage, ports), is_narrow=is_narrow)
        except (IndexError, ZeroDivisionError):
            raise Invalid("an axis or an operand is missing") from None

    def values(self, seed: int, style: Style) -> dict[str, Tensor]:
        drawn = draw(self._recipe, seed, style).values
        if self._sketch.input_style:
            drawn |= draw(self.recipe_of_inputs(), seed, self._sketch.input_style).values
        return self._fixed | {name: value for name, value in drawn.items() if isinstance(value, Tensor)}
