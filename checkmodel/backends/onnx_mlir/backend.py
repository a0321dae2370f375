"""onnx-mlir: compile to a shared library for this machine, or to a guest for an emulator."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from checkmodel.backends import cross, tools, variables
from checkmodel.backends.api import Backend, Job, Reading
from checkmodel.backends.device import Device
from checkmodel.backends.nnpa_device import has_8_bits, missing_level, quantisation_of, wants_nnpa
from checkmodel.backends.onnx_mlir import (
    dialect,
    install,
    messages,
    native_guest,
    onnx_dialect,
    renaming,
    switches,
    tracing,
    zhigh,
)
from checkmodel.backends.onnx_mlir.device import CompiledNnpa
from checkmodel.backends.onnx_mlir.emulation import building
from checkmodel.backends.program import Program
from checkmodel.backends.traces import Interpretation, Snapshot, Trace
from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.names import named_copy
from checkmodel.graph.signature import signature_of
from checkmodel.graph.writing import write_copy
from checkmodel.nnpa import config
from checkmodel.system import host
from checkmodel.tensors.protos import pb
from checkmodel.tensors.tensor import Values
from checkmodel.values.case import Flags
from checkmodel.values.errors import StageFailure, UsageError
from checkmodel.values.memory import Guards
from checkmodel.values.results import Accelerator, Notice, from_plain, to_plain

_FLAGS_VARIABLE, _SHAPES_VARIABLE = "ONNX_MLIR_FLAGS", "IMPORTER_FORCE_DYNAMIC"
_VARIABLES = (_FLAGS_VARIABLE, install.LIBRARY_VARIABLE, _SHAPES_VARIABLE)
_RUN_VARIABLES = rf"OM_NUM_ZAIU_THREADS|OM_ZTENSOR_\w+|ZDNN_ENABLE_PRECHECK|{variables.OPENMP}"
_SIMD_ADVICE = {
    "amd64": "add --march=x86-64",
    "s390x": "add a level such as --march=z16",
    "arm64": "add --march=aarch64",
}


def _output_names(model: Model) -> list[str]:
    return [] if model.outline is None else [port.name for port in signature_of(model.outline.graph).outputs]


def _ir_at(base: Path) -> Path | None:
    return next(filter(Path.is_file, (base.with_suffix(".tmp"), base.with_suffix(".onnx.mlir"))), None)


def _native_program(folder: Path, model: Model) -> Program:
    options = {"library": str(folder / "model.so"), "outputs": _output_names(model)}
    # The loader has glibc poison fresh memory, which it does not do to small blocks from a thread's cache.
    tunables = ":".join(filter(None, (os.environ.get("GLIBC_TUNABLES"), "glibc.malloc.tcache_count=0")))
    return Program("checkmodel.backends.onnx_mlir.loader", options, variables={"GLIBC_TUNABLES": tunables})


class OnnxMlirBackend(Backend):
    name = "onnx-mlir"
    flag_dialect = dialect.OnnxMlirDialect()
    takes_compiler = follows_seeds = True

    @classmethod
    def status(cls) -> tuple[bool, str]:
        try:
            binary = install.locate(None)
        except UsageError as error:
            return False, f"{error}; it is built from github.com/onnx/onnx-mlir"
        others, notes = cross.survey(dialect.emulated_on(host.arch()), cross.find_tools)
        targets = ", ".join([host.arch(), *others]) + ("" if install.has_nnpa(binary) else "; built without NNPA")
        return True, "\n".join([f"onnx-mlir {install.version_of(binary)} at {binary}; targets: {targets}", *notes])

    def configure(self, model: Model) -> None:
        self._binary = self.compiler_file = install.locate(self.compiler)
        self.version = install.version_of(self._binary)
        given = self._with_response_files(self.flags)
        variable = self.flags_in_dialect(given).value_of("customEnvFlags") or _FLAGS_VARIABLE
        self.variables = self._build_variables = tuple(dict.fromkeys((variable, *_VARIABLES)))
        self.flag_variables = (variable, _SHAPES_VARIABLE)
        from_variable = tuple(os.environ.get(variable, "").split())
        self._read_config(from_variable + given, model)
        # Each entry is one word, as for the compiler, which rejects "-O3 --march=z16".
        hidden = (*from_variable, *self._config.get("compile_options", ()))
        self.hidden_flags = (*hidden, *(word for word in given if word not in self.flags))
        self._words = hidden + given
        self._assumed_level = None
        if missing := missing_level(self.flags_in_dialect(self._words)):
            self._assumed_level, notice = missing
            self.flags += (self._assumed_level,)
            self._words += (self._assumed_level,)
            self.warnings.append(notice)
        self._effective = self.flags_in_dialect(self._words)
        self.shape_information = self._effective.value_of("shapeInformation")
        self._choose_target()
        if not has_8_bits(self._effective):
            self.warnings += quantisation_of(self._effective, self._config).doubts(
                "that takes --maccel=NNPA --march=z17"
            )
        # An emulated NNPA is computed with NumPy.
        self._run_variables = f"{_RUN_VARIABLES}|{variables.NUMPY}" if self.simulated else _RUN_VARIABLES
        variables.declare(self, variables.matching(self._run_variables))
        if self._effective.level == "-O3" and not dialect.has_vector_unit(self._effective, host.arch()):
            advice = _SIMD_ADVICE.get(
                dialect.machine_of(self._effective) or host.arch(), "it has none for this machine"
            )
            message = f"onnx-mlir at -O3 has no instruction set, so none of its vector code is tested; {advice}"
            self.warnings.append(Notice("no-simd", message))

    def _choose_target(self) -> None:
        """Without the cross tools it still compiles, since what it places on NNPA can settle the check."""
        machine, self._missing_tools = self.flag_dialect.emulated_target(self._effective, host.arch()), ""
        self._cross: building.CrossBuild | None = None
        if machine is None:
            return
        try:
            self._cross = building.CrossBuild(cross.find_tools(machine), self._effective)
        except UsageError as error:
            self._missing_tools = str(error)
            return
        self.arch, self.emulated, self.simulated = machine, True, wants_nnpa(self._effective)
        self.warnings.append(self._cross.toolchain.notice)

    def _with_response_files(self, flags: Flags, depth: int = 0) -> Flags:
        words: list[str] = []
        for word in flags:
            try:
                inner = shlex.split(Path(word[1:]).read_text()) if word.startswith("@") and depth < 8 else None
            except (OSError, ValueError) as error:
                raise UsageError(f"cannot read the flags in {word}: {getattr(error, 'strerror', error)}") from None
            words += [word] if inner is None else self._with_response_files(tuple(inner), depth + 1)
        return tuple(words)

    def _read_config(self, flags: Flags, model: Model) -> None:
        parsed = self.flags_in_dialect(flags)
        self._config_flag = next(filter(parsed.value_of, self.flag_dialect.settings_flags), config.FLAG)
        named = parsed.value_of(self._config_flag)
        beside = model.origin.with_name(dialect.IMPLICIT_CONFIG)
        self._implicit_config: Path | None = None
        if not parsed.value_of(config.FLAG) and beside.is_file():
            if install.config_flag_of(self._binary) == config.FLAG:
                self._implicit_config = beside
            else:
                self.warnings.append(Notice("unread-files", f"this release of onnx-mlir does not read {beside}"))
        path = Path(named) if named else self._implicit_config
        self._config = config.read_json(path) if path else {}
        if self._implicit_config and not self._config.get("compile_options"):
            self.warnings.append(Notice("hidden-flags", f"onnx-mlir also reads {beside}"))

    def describe_device(self) -> Device | None:
        is_wanted = wants_nnpa(self._effective)
        return CompiledNnpa(self._config, self._binary, self._effective, self.emulated) if is_wanted else None

    def settings(self) -> object:
        level, others = self._effective.level or self.default_level, self.flag_dialect.normal_form(self._effective)
        rules = {key: value for key, value in self._config.items() if key != "compile_options"}
        return [self.name, str(self._binary.resolve()), level, others, rules]

    def fingerprint(self, job: Job) -> object:
        build = [
            install.fingerprint_of(self._binary, job),
            tools.surroundings(job, self._words, self._build_variables),
            self._cross and self._cross.fingerprint(job),
        ]
        return variables.Fingerprint(build, variables.matching(self._run_variables))

    def read_failure(self, failure: StageFailure) -> Reading:
        return messages.read(failure, any(flag.name in self.flag_dialect.forwards for flag in self._effective))

    def compile(self, job: Job) -> Program:
        spelling = self._effective.words(lambda flag: not flag.level)  # a release may reject one and take another
        key, flags = [self.settings(), spelling, self._assumed_level, variables.build_fingerprint(job)], self.flags
        sites = {}
        if wants_nnpa(self._effective):
            _, found = job.cached(["placement", key], lambda _: self._placement(job))
            job.accelerator, sites = found["placed"] and from_plain(Accelerator, found["placed"]), found["sites"]
            if found["needs_mcpu"]:
                flags = self._flags_with_mcpu()
                message = f"this release reads the level only from --mcpu, so it got {flags[-1]} instead"
                job.warnings.append(Notice("march-assumed", message))
        folder, built = job.cached(["library", key], lambda target: self._build(job, flags, target))
        tools.replay_warnings(job, built["warnings"])
        if job.accelerator and any(messages.NO_NNPA_CODE in line for line in built["warnings"]):
            job.accelerator = Accelerator("NNPA", [], job.accelerator.nodes_on + job.accelerator.nodes_off)
        if self._cross:
            program = self._cross.program(job, folder, built["guest"], _output_names(job.model))
            settings = json.dumps(variables.matching(self._run_variables))
            return replace(program, options={**program.options, "sites": sites}, process_settings=settings)
        if ignored := built["ignored_processor"]:
            message = f"the code is for {host.arch()}, which has no processor {ignored}; {self._missing_tools}"
            job.warnings.append(Notice("march-ignored", message.removesuffix("; ")))
        return _native_program(folder, job.model)

    def obstacle_to_guards(self) -> str | None:
        return None if self._cross or native_guest.find_compiler() else native_guest.NO_COMPILER

    def guarded(self, job: Job, program: Program, guards: Guards) -> Program:
        options = {**program.options, "guards": guards}
        if self._cross:
            return replace(program, options=options)
        return Program(building.LOADER, {**options, "image": native_guest.image_of(job, program.options["library"])})

    def list_passes(self, job: Job) -> list[str]:
        return switches.passes(self._binary, self._effective, wants_nnpa(self._effective))

    def list_parts(self, name: str) -> list[str]:
        return switches.patterns(self._binary) if name == switches.CONSTANT_PROPAGATION else []

    def flags_to_disable(self, passes: Sequence[str]) -> Flags:
        return switches.flags_to_disable(passes)

    def trace(self, job: Job, folder: Path) -> Trace:
        tracing.require_small(job.model)
        flags = (*self._without_emit(self.flags), "--EmitObj", *tracing.FLAGS)
        try:
            self._run(job, job.model, flags, job.folder / "traced", tracing.launcher(folder))
        except StageFailure as failure:
            return tracing.read(folder, failure)
        return tracing.read(folder, None)

    def left_unlowered(self, trace: Trace) -> tuple[Snapshot, str] | None:
        return tracing.left_unlowered(trace)

    def compile_from(self, job: Job, snapshot: Snapshot) -> Program:
        if self._cross:  # its constants are put into the guest's byte order by what earlier passes say about them
            return super().compile_from(job, snapshot)
        self._run(job, Model(snapshot.path, job.model.label, job.model.origin, None), self.flags, job.folder / "model")
        return _native_program(job.folder, job.model)

    def as_onnx(self, snapshot: Snapshot) -> pb.ModelProto | None:
        return onnx_dialect.read_model(snapshot.path)

    def interpret(self, snapshot: Snapshot, inputs: Values, seconds: float) -> Interpretation:
        from checkmodel.backends.onnx_mlir.loop_ir.interpreter import interpret

        return interpret(snapshot.path, inputs, seconds)

    def standalone(self, job: Job, folder: Path) -> list[Flags]:
        flags = (*self._without_emit(self.flags), *self._cross.target_flags, "--EmitObj") if self._cross else self.flags
        return [(str(self._binary), job.model.path.name, *flags, "-o", "compiled")]

    def _run(self, job: Job, model: Model, flags: Flags, base: Path, launcher: Sequence[str] = ()) -> str:
        linked = any(path.is_symlink() or path.stat().st_nlink > 1 for path in model.files)
        if model.outline is not None and (linked or model.path.suffix != ".onnx"):
            # Newer releases refuse links, and all go by the extension.
            copy = job.folder / f"copy-{base.name}" / "model.onnx"
            model = write_copy(walk.copy_of(model.outline), model, copy, embed=True)
        is_elsewhere = self._implicit_config and model.path.parent != self._implicit_config.parent
        if is_elsewhere and not self.flags_in_dialect(flags).value_of(config.FLAG):
            flags = (f"--{config.FLAG}={self._implicit_config}", *flags)
        flags += self._cross.target_flags if self._cross else ()
        # The first word without a dash is taken for the model, so that goes first.
        return job.run([*launcher, str(self._binary), str(model.path), *flags, "-o", str(base)], self.name)

    def _build(self, job: Job, flags: Flags, folder: Path) -> dict[str, Any]:
        if not self._cross:
            output = self._build_library(job, flags, folder)
            return {"warnings": tools.warnings_in(output), "ignored_processor": messages.unknown_processor(output)}

        def compile_to(added: Flags, base: Path) -> str:
            return self._run(job, job.model, self._without_emit(flags) + added, base)

        output, guest = self._cross.build(job, compile_to, folder)
        return {"warnings": tools.warnings_in(output), "guest": guest}

    def _build_library(self, job: Job, flags: Flags, folder: Path) -> str:
        try:
            output = self._run(job, job.model, flags, folder / "model")
        except StageFailure as failure:
            if messages.is_link_failure(failure):
                self._require_runnable(job, dialect.machine_of(self._effective))
            raise
        if not (folder / "model.so").is_file():
            written = ", ".join(path.name for path in folder.iterdir()) or "nothing"
            raise StageFailure(f"onnx-mlir made no library with these flags; it wrote {written}")
        self._require_runnable(job, install.machine_of_file(folder / "model.so"))
        return output

    def _require_runnable(self, job: Job, machine: str | None) -> None:
        if machine in (None, host.arch()):
            return
        message = f"these flags make code for {machine}, which this {host.arch()} machine cannot run"
        if self._missing_tools:
            message += f". To be emulated, {self._missing_tools}"
        if wants_nnpa(self._effective):
            message += "; or simulate NNPA with --backend ort"
        # The machine is at fault, not the model, so `allow-unsupported` must not excuse it. An idle accelerator is an
        # answer about the model, and makes the check inconclusive.
        raise StageFailure(message, unsupported=job.accelerator is not None and not job.accelerator.nodes_on)

    def _placement(self, job: Job) -> dict[str, Any]:
        """From the ZHigh IR, which is the last word: a saved config can overstate."""
        model, base = job.model, job.folder / "placement"
        rules: Flags = ()
        if model.outline is not None and (named := named_copy(model.outline)) != model.outline:
            model = write_copy(named, model, job.folder / "named" / "model.onnx", embed=True)
            rules = self._rules_for_the_copy(job, model)
        output = self._emit(job, model, self._with_config(rules, self.flags), "--EmitZHighIR", base)
        needs_mcpu = messages.NO_NNPA_CODE in output and (self._assumed_level or "").partition("=")[2] in config.LEVELS
        if needs_mcpu:
            self._emit(job, model, self._with_config(rules, self._flags_with_mcpu()), "--EmitZHighIR", base)
        placed, sites = zhigh.read_placement(text, model.outline) if (text := _ir_at(base)) else (None, {})
        return {"placed": to_plain(placed), "sites": sites, "needs_mcpu": needs_mcpu}

    def _rules_for_the_copy(self, job: Job, copy: Model) -> Flags:
        """A rule may go by the name that the compiler gives an unnamed node."""
        if not self._config.keys() - {"compile_options"}:
            return ()
        names = []
        for model, base in ((job.model, job.folder / "own-names"), (copy, job.folder / "given-names")):
            self._emit(job, model, self.flags, "--EmitONNXIR", base)
            names.append(renaming.names_in(text) if (text := _ir_at(base)) else [])
        if len(names[0]) != len(names[1]):
            return ()
        (path := job.folder / "renamed.json").write_text(json.dumps(renaming.for_the_copy(self._config, *names)))
        return (f"--{self._config_flag}={path}",)

    def _with_config(self, rules: Flags, flags: Flags) -> Flags:
        """Older releases take a flag only once."""
        return self.flags_in_dialect(flags).words(lambda flag: not rules or flag.name != self._config_flag) + rules

    def _flags_with_mcpu(self) -> Flags:
        """With the level that was assumed spelt as v0.4.3.0 and older releases read it."""
        return (*self.flags[:-1], self.flags[-1].replace("--march", "--mcpu"))

    def _without_emit(self, flags: Flags) -> Flags:
        """Older releases take only one target, and IBM's documented command has --EmitLib."""
        return self.flags_in_dialect(flags).words(lambda flag: not dialect.is_emit(flag))

    def _emit(self, job: Job, model: Model, flags: Flags, target: str, base: Path) -> str:
        flags = (*self._without_emit(flags), target)
        try:
            return self._run(job, model, (*flags, "--preserveLocations", "--do-not-emit-full-mlir-code"), base)
        except StageFailure as failure:  # older releases lack those two
            if failure.symptom != "error":
                raise
        return self._run(job, model, flags, base)
