"""A model as C source, from emx-onnx-cgen."""

from __future__ import annotations

import json
import math
import re
import sys
from pathlib import Path
from typing import Any

from checkmodel.backends.api import Job
from checkmodel.graph import walk
from checkmodel.graph.signature import pin_inputs, signature_of
from checkmodel.graph.writing import write_copy
from checkmodel.tensors import dtypes
from checkmodel.values.errors import StageFailure
from checkmodel.values.ports import Port

GENERATOR = "emx-onnx-cgen"
HARNESS = Path(__file__).with_name("harness.c")
# Those that the generated code may include.
HEADERS = tuple(f"{name}.h" for name in "ctype float limits math stdbool stddef stdint stdio stdlib string".split())  # noqa: SIM905
_GENERATE = "import sys; from emx_onnx_cgen.cli import main; sys.exit(main())"


def generate(job: Job, folder: Path) -> list[tuple[str, int, list[int]]]:
    """Write model.c for the job's shapes, and return each output's name, type and shape."""
    proto = walk.copy_of(job.model.proto)
    signature = signature_of(proto.graph)
    pin_inputs(proto.graph, job.shapes)
    _bind_output_symbols(proto, signature.inputs, job)
    model = write_copy(proto, job.model, job.folder / "pinned" / "model.onnx", embed=True)
    source, report = folder / "model.c", job.folder / "shapes.json"
    command = [sys.executable, "-c", _GENERATE, "compile", str(model.path), str(source), "--model-name=model"]
    job.run([*command, f"--shape-inference-json={report}", "--color=never"], GENERATOR)
    code = source.read_text(errors="surrogateescape")
    parameters = re.search(r"^void model\((.*?)\) \{", code, re.MULTILINE | re.DOTALL)
    tensors = json.loads(report.read_bytes())["tensors"]
    shapes: list[Any] = [(tensors.get(port.name, {}).get("inferred") or {}).get("dims") for port in signature.outputs]
    fixed = all(shape is not None and all(isinstance(size, int) for size in shape) for shape in shapes)
    if not fixed or not parameters or parameters[1].count(",") + 1 != len(signature.inputs + signature.outputs):
        raise StageFailure("the c backend needs outputs whose shapes follow from the inputs' shapes", unsupported=True)
    # The generated loader reads each little-endian weight as it is, which is wrong on s390x.
    code, reads = re.subn(r"\bfread\(&", "read_little_endian(&", code)
    if (folder / "model.bin").exists() and not reads:
        raise StageFailure(f"this {GENERATOR} reads its weights in a way that checkmodel does not know")
    prototype = "#include <stdio.h>\nsize_t read_little_endian(void *, size_t, size_t, FILE *);\n"
    source.write_text(prototype + code, errors="surrogateescape")
    return [(port.name, port.element_type, shape) for port, shape in zip(signature.outputs, shapes, strict=True)]


def _bind_output_symbols(proto: Any, inputs: tuple[Port, ...], job: Job) -> None:
    sizes = {
        symbol: size for port in inputs for symbol, size in zip(port.dims or (), job.shapes[port.name], strict=False)
    }
    for info in (*proto.graph.output, *proto.graph.value_info):
        for dim in info.type.tensor_type.shape.dim:
            if dim.dim_param in sizes:
                dim.dim_value = sizes[dim.dim_param]


def harness_for(inputs: list[Any], outputs: list[Any]) -> str:
    """The harness, after the macros that it needs. They hold numbers only, never a name from the model."""
    ports = inputs + outputs
    layout = ", ".join(f"{{{dtypes.of_code(code).storage.itemsize}, {math.prod(shape)}u}}" for _, code, shape in ports)
    return (
        f"#define INPUTS {len(inputs)}\n#define PORTS {len(ports)}\n#define LAYOUT {layout}\n"
        f"#define PARAMETERS {', '.join(['void *'] * len(ports))}\n"
        f"#define ARGUMENTS(data) {', '.join(f'data[{index}]' for index in range(len(ports)))}\n"
    ) + HARNESS.read_text()
