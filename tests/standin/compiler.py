"""A stand-in for onnx-mlir: its command line and C ABI, for a few element-wise operators. It is not the compiler.

For another architecture it writes a real object file, whose large weights are little-endian. With NNPA that has the
conversion instructions and zDNN's calls for Add, Mul and products of matrices, in 8 bits too.

Its --standin-* flags make it misbehave on purpose. With STANDIN_RELEASE=0.4.3 it has the NNPA flags of that release.
A file `planted` in its home, such as "recompose-onnx wrong", gives one of its passes a fault that strikes every Neg.
With a file `loops` there, its lowering has no switch, and prints the loops of a model whose values are vectors.
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

TYPE_NAMES = {1: "f32", 2: "ui8", 3: "i8", 5: "i16", 6: "i32", 7: "i64", 8: "string", 9: "i1", 10: "f16", 11: "f64"}
FORMULAS = {
    "Add": "a + b",
    "Mul": "a * b",
    "Sub": "a - b",
    "Neg": "-a",
    # A Neg that reads too far, and finds something else there in each process.
    "Beyond": "(at + 4 < x_->size ? 0 : getpid()) - ((float *)x_->data)[at + 4]",
    "Relu": "a > 0 ? a : 0",
    "Abs": "a > 0 ? a : -a",
}
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # starting them is much of its time
IS_OLD = os.environ.get("STANDIN_RELEASE") == "0.4.3"
CONFIG_FLAG = "nnpa-load-device-placement-file" if IS_OLD else "config-file"
KNOWN = (
    rf"O[0-3]|maccel|march|mcpu|mtriple|Emit(Lib|Obj|ZHighIR|MLIR)|{CONFIG_FLAG}|store-constants-to-file|standin-\w+"
    "|constants-to-file-total-threshold|preserveLLVMIR|do-not-emit-full-mlir-code|nnpa-disable-saturation"
    r"|mlir-[\w-]+|disable-recompose|disable-simd|nnpa-quant-dynamic|parallel|L\S+|l\w+"
)
SWITCHES = {"recompose-onnx": "disable-recompose", "convert-onnx-to-krnl": "disable-simd", "convert-krnl-to-llvm": None}
HOME = Path(sys.argv[0]).parent.parent
HAS_LOOPS = (HOME / "loops").exists()
if HAS_LOOPS:
    SWITCHES["convert-onnx-to-krnl"] = None
LARGEST_TYPED_BYTES = 1024


def read_flags(model, words):
    words = [part for word in words for part in (Path(word[1:]).read_text().split() if word[0] == "@" else [word])]
    flags = os.environ.get("ONNX_MLIR_FLAGS", "").split() + words
    config = Path(
        next((flag.split("=")[1] for flag in flags if "config-file=" in flag), model.parent / "omconfig.json")
    )
    flags = (
        json.loads(config.read_text()).get("compile_options", []) if config.exists() and not IS_OLD else []
    ) + flags
    for flag in flags:
        if not re.fullmatch(KNOWN, flag.lstrip("-").split("=")[0]):
            print(f"onnx-mlir: Unknown command line argument '{flag}'.", file=sys.stderr)
            sys.exit(13)
    if sum(flag.startswith("--Emit") for flag in flags) > 1:
        print("onnx-mlir: for the --EmitZHighIR option: may only occur zero or one times!", file=sys.stderr)
        sys.exit(13)
    return dict(flag.lstrip("-").partition("=")[::2] for flag in flags)


def read_model(path):
    """Inputs and outputs as (name, type, dims), nodes as (operator, inputs, output, name), and the weights."""
    if path.suffix == ".mlir":
        text = path.read_text()
        inputs = [
            (name, 1, [int(size.replace("?", "-1")) for size in dims.split("x")])
            for name, dims in re.findall(r"(%arg\d+): tensor<(\S+?)xf32>", text)
        ]
        nodes = [
            (op, operands.split(", "), out, out)
            for out, op, operands in re.findall(r'(%\d+) = "\w+\.(\w+)"\((.*?)\)', text)
        ]
        return inputs, [(nodes[-1][2], 1, inputs[0][2])], nodes, {}
    from checkmodel.graph import model as model_file  # slow, and many calls need no model
    from checkmodel.graph.signature import signature_of

    model = model_file.load(path, path.parent)
    graph = model.proto.graph
    inputs, outputs = (
        [
            (port.name, port.element_type, [size if isinstance(size, int) else -1 for size in port.dims or ()])
            for port in ports
        ]
        for ports in (signature_of(graph).inputs, signature_of(graph).outputs)
    )
    nodes = [(node.op_type, list(node.input), node.output[0], node.name) for node in graph.node]
    return inputs, outputs, nodes, {tensor.name: model.read(tensor).numpy().ravel() for tensor in graph.initializer}


def read(path):
    return Path(path).read_text()


def misbehave(how):
    if how == "crash":
        print("Assertion `stand-in' failed.", flush=True)
        os.abort()
    elif how == "hang":
        subprocess.Popen(["sleep", "600"])
        Path("hanging").touch()
        time.sleep(600)
    elif how == "flood":
        for _ in range(300):
            os.write(1, b"\xff\xfe\x1b[2J" * 200_000)
    elif how == "error":
        print("error: the stand-in gives up", file=sys.stderr)
        sys.exit(14)


def print_loops(moment, name, inputs, nodes):
    size = inputs[0][2][0]
    kind, values = f"memref<{size}xf32>", {port[0]: f"%arg{number}" for number, port in enumerate(inputs)}
    lines = [f"// -----// IR Dump {moment} Pass ({name}) //----- //", "#beyond = affine_map<(d0) -> (d0 + 4)>"]
    lines += ["module attributes {} {", f"  func.func @main_graph(%arg0: {kind}) -> ({kind}) {{"]
    work = {"Add": "arith.addf %a, %b", "Sub": "arith.subf %a, %b", "Neg": "arith.negf %a", "Beyond": "arith.negf %c"}
    for number, (operator, operands, output, _) in enumerate(nodes):
        values[output], first, last = f"%v{number}", values[operands[0]], values[operands[-1]]
        body = [f"%a = krnl.load {first}[%i] : {kind}", f"%b = krnl.load {last}[%i] : {kind}"]
        body += ["%j = affine.apply #beyond(%i)", f"%c = krnl.load {first}[%j] : {kind}"] * (operator == "Beyond")
        body += [f"%r = {work[operator]} : f32"] if operator in work else []
        body.append(f"krnl.store {'%r' if operator in work else '%a'}, %v{number}[%i] : {kind}")
        lines += [f"    %v{number} = memref.alloc() : {kind}", f"    %l{number} = krnl.define_loops 1"]
        lines += [
            f"    krnl.iterate(%l{number}) with (%l{number} -> %i = 0 to {size}){{",
            *(f"      {own}" for own in body),
        ]
        lines.append("    }")
    print(*lines, f"    return {values[nodes[-1][2]]} : {kind}", "  }", "}", sep="\n", file=sys.stderr)


def print_ir(moment, name, done, inputs, nodes):
    """After `done` passes. Only the first leaves it in the ONNX dialect."""
    if done == 2 and HAS_LOOPS:
        print_loops(moment, name, inputs, nodes)
        return
    values = {port[0]: f"%arg{number}" for number, port in enumerate(inputs)}
    kind = f"tensor<{''.join(f'{size}x' for size in inputs[0][2])}f32>"
    lines = [f"// -----// IR Dump {moment} Pass ({name}) //----- //", "module attributes {} {"]
    lines.append(f"  func.func @main_graph({', '.join(f'{value}: {kind}' for value in values.values())}) {{")
    for number, (operator, operands, output, _) in enumerate(nodes):
        values[output], given = f"%{number}", ", ".join(values.get(operand, "") for operand in operands)
        dialect = "krnl" if done > 1 and operator != "Unlowered" else "onnx"
        lines.append(f'    %{number} = "{dialect}.{operator}"({given}) : ({kind}) -> {kind}')
    print(*lines, f"    return {values[nodes[-1][2]]}", f"  }} // {done} passes", "}", sep="\n", file=sys.stderr)


def run_passes(model, inputs, nodes, flags):
    guilty, fault = (HOME / "planted").read_text().split() if (HOME / "planted").exists() else (None, None)
    done = re.search(r"(\d) passes", model.read_text()) if model.suffix == ".mlir" else None
    for number, name in list(enumerate(SWITCHES))[int(done[1]) if done else 0 :]:
        if "mlir-print-ir-before-all" in flags:
            print_ir("Before", name, number, inputs, nodes)
        if any(node[0] == "Unlowered" for node in nodes):
            sys.exit("failed to legalize operation 'onnx.Unlowered'")
        if name == guilty and SWITCHES[name] not in flags and any(node[0] == "Neg" for node in nodes):
            misbehave(fault)
            spoilt = {"overreads": "Beyond", "skips": "Unlowered"}.get(fault, "Identity")
            nodes = [(spoilt if operator == "Neg" else operator, *rest) for operator, *rest in nodes]
        if "mlir-print-ir-after-all" in flags:
            print_ir("After", name, number + 1, inputs, nodes)
    return nodes


def named_by_rules(flags, setting):
    """Tells whether a rule of the config that has this setting matches a node's name."""
    config = json.loads(Path(flags[CONFIG_FLAG]).read_text()) if CONFIG_FLAG in flags else {}
    newer = [rule["pattern"]["match"] | rule["pattern"]["rewrite"] for rule in config.get("nnpa_ops_config", [])]
    rules = [rule for rule in config.get("device_placement", newer) if setting in rule.items()]
    return lambda name: any(re.fullmatch(rule["onnx_node_name"], name) for rule in rules)


def nodes_on_nnpa(nodes, flags):
    level, is_on_cpu = flags.get("mcpu" if IS_OLD else "march"), named_by_rules(flags, ("device", "cpu"))
    operators = ("Add", "Mul", "MatMul", *["MatMulInteger"] * (level == "z17"))
    is_used = flags.get("maccel") == "NNPA" and level in ("z16", "z17")
    return [output for operator, _, output, name in nodes if is_used and operator in operators and not is_on_cpu(name)]


def nodes_in_8_bits(nodes, flags):
    placed, is_excluded = nodes_on_nnpa(nodes, flags), named_by_rules(flags, ("quantize", False))
    is_asked = "nnpa-quant-dynamic" in flags and flags.get("march") == "z17"

    def is_quantised(operator, name):
        is_dynamic = (is_asked and not is_excluded(name)) or name == flags.get("standin-quantise")
        return operator == "MatMulInteger" or (operator == "MatMul" and is_dynamic)

    return [output for operator, _, output, name in nodes if output in placed and is_quantised(operator, name)]


def type_of(values):
    return f"{values.dtype.kind}{8 * values.itemsize}"


def weight_lines(weights, flags, base, names):
    """Statements that make the weights, and the size of the constants file."""
    lines, globals_, stored = [], [], b""
    to_file = flags.get("store-constants-to-file", "false") != "false"
    for number, (name, values) in enumerate(weights.items()):
        names[name], data = f"weight{number}", values.astype(values.dtype.newbyteorder("<")).tobytes()
        code = next(code for code, kind in TYPE_NAMES.items() if kind == type_of(values))
        is_raw = len(data) > LARGEST_TYPED_BYTES or values.itemsize == 1
        if to_file and (is_raw or "EmitObj" not in flags):
            stored += bytes(-len(stored) % 64)
            value = f"stored_weight({len(stored)}, {values.size}, {code})"
            symbol = f"om_external_constant_offset_constant_{number}_model"
            globals_.append(f"@{symbol} = internal constant i64 {len(stored)}")
            stored += data
        elif is_raw:
            lines.append(f"static _Alignas(8) unsigned char raw{number}[] = {{{', '.join(map(str, data))}}};")
            value = f"create(raw{number}, (int64_t[]){{{values.size}}}, 1, {code})"
            globals_.append(f'@constant_{number}_model = internal constant [{len(data)} x i8] c"..."')
        else:
            value = f"weight((float[]){{{', '.join(repr(float(value)) for value in values)}}}, {values.size})"
        lines.append(f"Tensor *{names[name]} = {value};")
    if stored:
        Path(f"{base}.constants.bin").write_bytes(stored + b"\x01" * ("standin-stray" in flags))
    if "preserveLLVMIR" in flags:
        Path(f"{base}.ll").write_text("\n".join(globals_))
    return lines, len(stored)


def c_source(inputs, outputs, nodes, weights, flags, base):
    def signature(ports):
        return json.dumps(
            json.dumps([{"type": TYPE_NAMES[kind], "dims": dims, "name": name} for name, kind, dims in ports])
        )

    names = {name: f"input(in, {position})" for position, (name, _, _) in enumerate(inputs)}
    lines, constant_bytes = weight_lines(weights, flags, base, names)
    if "standin-c" in flags:  # a test's own statements. `own_copy(in)` takes the place of the first input
        lines.append(f"float *x = input(in, 0)->data; int64_t n = input(in, 0)->size;\n{read(flags['standin-c'])}")
    on_nnpa = nodes_on_nnpa(nodes, flags) if "EmitObj" in flags else []
    trouble = {
        "crash": "*(volatile int *)0 = 1;",
        "hang": "for (;;) sleep(1);",
        "kill": "raise(SIGKILL);",
        "error": "errno = EINVAL; return 0;",
        "overread": "((volatile float *)input(in, 0)->data)[input(in, 0)->size];",
        "overwrite": "*(float *)input(in, 0)->data += 1;",
    }
    own_graph = ""
    if "standin-graph" in flags:  # a test's own C, whose `graph(in)` does the work of all nodes
        own_graph, nodes = read(flags["standin-graph"]), []
        lines = ["return graph(in);"]
    for operator, operands, output, name in nodes:
        if operator == flags.get("standin-op", operator):
            lines.append(trouble.get(flags.get("standin-run"), ""))
        first, last = names[operands[0]], names[operands[-1]]
        names[output] = f"value{len(lines)}"
        gain = flags.get("standin-gain", "1") if name == flags.get("standin-at") else "1"
        if operator == "Identity":
            lines.append(f"Tensor *{names[output]} = {first};")
        elif operator == "Not":
            lines.append(f"Tensor *{names[output]} = invert({first});")
        elif output in on_nnpa and operator == "MatMulInteger":
            lines.append(f"Tensor *{names[output]} = integer_product({first}, {last}, {gain});")
        elif output in on_nnpa and operator == "MatMul":
            function = "quantised_product" if output in nodes_in_8_bits(nodes, flags) else "product"
            lines.append(f"Tensor *{names[output]} = {function}({first}, {last}, {gain});")
        elif output in on_nnpa:
            # The fault takes two nodes, as the compiler's own does with a bidirectional LSTM.
            page = 64 if "standin-chained" in flags and operands[0] in on_nnpa else 2048
            call = "zdnnx_mul" if (operator == "Mul") != (flags.get("standin-swapped") == operator) else "zdnnx_add"
            lines.append(f"Tensor *{names[output]} = on_nnpa({call}, {first}, {last}, {page});")
        elif operator in FORMULAS:
            is_wrong_on_z = flags.get("standin-z") == "wrong" and output in nodes_on_nnpa(nodes, flags)
            formula = FORMULAS[operator] + " + 1" * (flags.get("standin-wrong") == operator or is_wrong_on_z)
            formula = formula.replace("x_", first)
            lines.append(f"ELEMENTWISE({names[output]}, {first}, {last}, {formula})")
        else:
            print(f"failed to legalize operation 'onnx.{operator}'", file=sys.stderr)
            sys.exit(14)
    results = ", ".join(f"view({names[name]})" for name, _, _ in outputs if not own_graph)
    library = Path(sys.argv[0]).resolve().parent.parent / "lib"
    runtime = read(library / "libcruntime.c")
    if "EmitObj" in flags:
        saturation = "3e38" if "nnpa-disable-saturation" in flags else "8573157376.0"
        runtime = f"#define NNPA\n#define SATURATION {saturation}\n" * (flags.get("maccel") == "NNPA") + runtime
        runtime = f"#define OBJECT_FILE\n#define CONSTANT_BYTES {constant_bytes}\n{runtime}{read(library / 'object.c')}"
    return f"""{runtime}
        {own_graph}
        const char *omInputSignature(const char *entry) {{ return {signature(inputs)}; }}
        const char *omOutputSignature(const char *entry) {{ return {signature(outputs)}; }}
        List *run_main_graph(List *in) {{
            {" ".join(lines)}
            return omTensorListCreate((void *)(void *[]){{{results}}}, {len(outputs)});
        }}"""


def main(words):
    if words == ["--version"]:
        print("onnx-mlir version 0.0.0-standin")
        return 0
    if words == ["--help"]:
        print(f"OPTIONS:\n  --{CONFIG_FLAG}=<string> - Reads settings")
        print(*(f"  --{switch} - Turns a pass off" for switch in SWITCHES.values() if switch), sep="\n")
        print("  --maccel=<value>", "    =NONE", "" if "STANDIN_WITHOUT_NNPA" in os.environ else "    =NNPA", sep="\n")
        return 0
    model, base = Path(words[0]), words[-1]
    flags = read_flags(model, words[1:-2])
    with (HOME / "calls.log").open("a") as log:
        print(*words[1:-2], file=log)
    if model.stat().st_nlink > 1:
        return 19
    inputs, outputs, nodes, weights = read_model(model)
    if "standin-op" not in flags or any(node[0] == flags["standin-op"] for node in nodes):
        misbehave(flags.get("standin-compile"))
    nodes = run_passes(model, inputs, nodes, flags)
    if "standin-warn" in flags:
        print("Warning: the stand-in is uneasy")
    machine = flags.get("mtriple", "").partition("-")[0]
    if flags.get("mcpu", "").startswith("pwr") and (machine != "powerpc64le" or flags["mcpu"] != "pwr9"):
        print(f"'{flags['mcpu']}' is not a recognized processor for this target (ignoring processor)")
    on_z = flags.get("mcpu" if IS_OLD else "march") in ("z16", "z17")
    if flags.get("maccel") == "NNPA" and not on_z:
        print("Warning: No NNPA code is generated")
    if "EmitZHighIR" in flags:
        dialects = ["zhigh" if node[2] in nodes_on_nnpa(nodes, flags) else "onnx" for node in nodes]
        operators = ["QuantizedMatMul" if node[2] in nodes_in_8_bits(nodes, flags) else node[0] for node in nodes]
        lines = [
            f'%0 = "{dialect}.{operator}"(%1) {{onnx_node_name = "{node[3]}"}}\n'
            for dialect, operator, node in zip(dialects, operators, nodes, strict=True)
        ]
        Path(f"{base}.onnx.mlir").write_text("".join(lines))
        return 0
    if "EmitMLIR" in flags:
        lines = [
            f'%0 = "krnl.global"() <{{name = "constant_{number}"}}> : () -> memref<{values.size}x{type_of(values)}>\n'
            for number, values in enumerate(weights.values())
        ]
        Path(f"{base}.tmp").write_text("".join(lines))
        return 0
    if "EmitObj" in flags:
        command = [f"{machine}-linux-gnu-gcc" if machine else "cc", *["-march=arch14"] * (machine == "s390x")]
        source = c_source(inputs, outputs, nodes, weights, flags, base)
        return subprocess.run([*command, "-w", "-c", "-xc", "-", "-o", f"{base}.o"], input=source, text=True).returncode
    if on_z and "standin-z" not in flags:  # with that flag, it acts as if this machine were an IBM Z
        print(
            "/usr/bin/ld: model.o: Relocations in generic ELF (EM: 22)\ncollect2: error: ld returned 1", file=sys.stderr
        )
        return 12
    command = [os.environ.get("STANDIN_CC", "cc"), "-shared", "-fPIC", "-xc", "-", "-o", f"{base}.so"]
    return subprocess.run(command, input=c_source(inputs, outputs, nodes, weights, flags, base), text=True).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
