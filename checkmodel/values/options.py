"""The options of a check: one table for the command line, suite files and Python."""

from __future__ import annotations

import math
import os
import re
import shlex
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from checkmodel.values import script_options
from checkmodel.values.case import AUTO, Case, Flags, PerOutput, Requirement
from checkmodel.values.errors import UsageError
from checkmodel.values.terms import FORMS, WARNING_CODES
from checkmodel.values.text import suggestion

LOG_LEVELS = ("debug", "info", "warning", "error", "critical")
_MOST_TRIALS, _MOST_RUNS, _MOST_STEPS = 10_000, 1_000_000, 100_000


def _text(value: Any) -> str:
    if not isinstance(value, (str, os.PathLike)) or "\0" in str(value):
        raise ValueError(f"expected text, not {str(value)[:60]!r}")
    return str(value)


def path(value: Any) -> Path:
    if not _text(value):
        raise ValueError("the path is empty")
    return Path(os.path.expanduser(value))  # noqa: PTH111 - leaves an unknown ~name as it is


def model(value: Any) -> Any:
    value = getattr(value, "model_proto", value)  # of PyTorch's ONNXProgram
    is_address = isinstance(value, str) and re.match(r"(hf|onnx)://", value)
    return value if is_address or hasattr(value, "SerializeToString") else path(value)


def data(value: Any) -> Any:
    return path(value) if isinstance(value, (str, os.PathLike)) else value


def _file_or_address(value: Any) -> Path | str:
    return value if isinstance(value, str) and value.startswith("hf://") else path(value)


def _host(value: Any) -> str:
    """An older ssh puts it into the shell command of a ProxyCommand as it is."""
    if not re.fullmatch(r"(?!-)[\w.@:%+=/\[\]-]+", _text(value)):
        raise ValueError(f"{value!r} is not a host, such as z16, me@z16.example.com or ssh://z16:2222")
    return str(value)


def _program(value: Any) -> str:
    if not _text(value):
        raise ValueError("the path is empty")
    return str(value)


def flags(value: Any) -> Flags:
    return tuple(map(_text, value)) if isinstance(value, (list, tuple)) else tuple(shlex.split(_text(value)))


def switch(value: Any) -> bool:
    words = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
    if str(value).lower() not in words:
        raise ValueError(f"{value!r} is neither true nor false")
    return words[str(value).lower()]


def _number(value: Any, positive: bool = False) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{value!r} is not a number") from None
    if not math.isfinite(number) or number < 0 or (positive and not number) or isinstance(value, bool):
        raise ValueError(f"{value} is not a finite number {'above 0' if positive else 'of 0 or more'}")
    return number


def seconds(value: Any) -> float:
    return _number(value, positive=True)


def whole(low: int, high: int) -> Callable[[Any], int]:
    def convert(value: Any) -> int:
        if not re.fullmatch(r"[-+]?[0-9]{1,20}", str(value).strip()) or not low <= int(value) <= high:
            raise ValueError(f"{value!r} is not a whole number from {low} to {high}")
        return int(value)

    return convert


def _seed(value: Any) -> int:
    return whole(0, 2**32 - 1)(int(_number(value)))


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, (list, tuple)) else [value]


def tolerance(value: Any, convert: Callable[[Any], float] = _number) -> PerOutput:
    """A number, NAME=number, a mapping by name, or a list of those."""
    default, by_name = None, {}
    for item in _items(value):
        if isinstance(item, Mapping):
            by_name.update({str(name): convert(number) for name, number in item.items()})
        elif isinstance(item, str) and "=" in item:
            name, _, number = item.rpartition("=")
            by_name[name] = convert(number)
        else:
            default = convert(item)
    return PerOutput(default, by_name)


def _tolerance_or_auto(value: Any) -> PerOutput:
    return tolerance(value, lambda item: AUTO if str(item).strip().lower() == "auto" else _number(item))


def _tolerance_text(number: float) -> str:
    return "auto" if number == AUTO else repr(number)


def _requirement(value: Any) -> Requirement:
    parts = re.fullmatch(r"(?:(.+):)? *([\w-]+) *(>=|<=) *([^\s,]+)", _text(value).strip())
    if not parts:
        hint = "" if re.search("[<>=]", str(value)) else "; quote it, or the shell takes > and < for itself"
        raise ValueError(f"{value!r} is not of the form [NAME:]MEASURE>=X or [NAME:]MEASURE<=X{hint}")
    bound = -_number(parts[4][1:]) if parts[4].startswith("-") else _number(parts[4])
    return Requirement(parts[1] or "", parts[2].lower(), parts[3], bound)


def _requirements(value: Any) -> tuple[Requirement, ...]:
    return tuple(dict.fromkeys(map(_requirement, _items(value))))


def _patterns(value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(_text, _items(value))))


def _state(value: Any) -> tuple[str, ...]:
    pairs = _patterns([f"{made}={fed}" for made, fed in value.items()] if isinstance(value, Mapping) else value)
    for pair in pairs:
        made, _, fed = pair.partition("=")
        if not (made.strip() and fed.strip()):
            raise ValueError(f"{pair!r} is not of the form OUTPUT=INPUT")
        if made.count("*") != fed.count("*") or made.count("*") > 1:
            raise ValueError(f"{pair!r} needs one * on each side, or none")
    return pairs


def _groups(value: Any) -> tuple[tuple[str, ...], ...]:
    return tuple(
        tuple(map(_text, item.split(",") if isinstance(item, str) else _items(item))) for item in _items(value)
    )


def _codes(value: Any) -> tuple[str, ...]:
    codes = tuple(code.strip() for group in _groups(value) for code in group)
    for code in codes:
        if code not in WARNING_CODES:
            raise ValueError(f"{code!r} is not a warning's code{suggestion(code, WARNING_CODES)}")
    return codes


def one_of(*words: str) -> Callable[[Any], str]:
    def convert(value: Any) -> str:
        if str(value).lower() not in words:
            raise ValueError(f"{value!r} is not one of {', '.join(words)}")
        return str(value).lower()

    return convert


def read(convert: Callable[[Any], Any], value: Any, where: str) -> Any:
    try:
        return convert(value)
    except ValueError as error:
        raise UsageError(f"{where}: {error}") from None


class Option(NamedTuple):
    field: str
    spellings: tuple[str, ...]
    convert: Callable[[Any], Any]
    metavar: str
    help: str

    @property
    def long(self) -> str:
        return next(spelling for spelling in self.spellings if spelling.startswith("--"))

    @property
    def repeats(self) -> bool:
        return self.convert in (_tolerance_or_auto, _requirements, _patterns, _state, _groups, _codes)

    def read(self, value: Any, where: str | None = None) -> Any:
        return read(self.convert, value, where or self.long)


def _option(spellings: str, convert: Callable[[Any], Any], metavar: str, text: str, field: str = "") -> Option:
    names = tuple(spellings.split())
    long = next(name for name in names if name.startswith("--"))
    return Option(field or long[2:].replace("-", "_"), names, convert, metavar, text)


# fmt: off
SECTIONS = {
    "model and flags": (
        _option("-m --model", model, "MODEL", ".onnx, .onnxtext or .mlir file, or hf://owner/repo[@revision]/path"),
        _option("-r --ref-compile-args", flags, "FLAGS", "reference flags (default -O0)", "ref"),
        _option("-t --test-compile-args", flags, "FLAGS", "test flags (default -O3)", "test"),
        _option("-a --additional-test-compile-args", flags, "FLAGS", "test flags: -r and then these", "extra"),
        _option("--test-model", model, "MODEL", "the test side builds this model, such as a quantised one"),
    ),
    "backends": (
        _option("--backend", _text, "NAME", "auto (default), or one that `checkmodel backends` lists"),
        _option("--ref-backend", _text, "NAME", "the reference side's backend"),
        _option("--test-backend", _text, "NAME", "the test side's backend"),
        _option("--ref-compiler", _text, "PATH", "an onnx-mlir home or binary, a C compiler, or for ort a Python"),
        _option("--test-compiler", _text, "PATH", "the same for the test side"),
        _option("--compiler-id", _text, "TEXT", "names the compiler behind a wrapper, so that its builds are cached"),
        _option("--timeout", seconds, "SECONDS", "deadline for each compile, load and run (default 3600)"),
    ),
    "another machine": (
        _option("--test-host", _host, "HOST", "build and run the test side there, over ssh"),
        _option("--ref-host", _host, "HOST", "the same for the reference side"),
        _option("--host-python", _program, "PATH", "the Python there, with NumPy (default python3)"),
    ),
    "inputs": (
        _option("--thorough", switch, "", "also try the input sets that are costly for this model"),
        _option("--special-values", switch, "", "also draw NaN, infinities, negative zero and subnormals"),
        _option("--shape-info", _text, "SPEC", "dynamic sizes: 0:1x3x224x224, input_ids:1x16, batch:4, seq:1..512"),
        _option("--input-value", _text, "SPEC", "values by input: 0:min-1max1, 1:val0, mask:soz-1"),
        _option("--lower-bound", _text, "SPEC", "lowest random value by type: float32:-1,int64:0"),
        _option("--upper-bound", _text, "SPEC", "highest random value by type"),
        _option("--seed", _seed, "N", "seed of the random inputs (default 42)"),
        _option("--trials", whole(1, _MOST_TRIALS), "N", "run N input sets (default: those that cost little)"),
        _option("--inputs --inputs-from-arrays", data, "PATH", "one sample's file or folder, or a folder of samples"),
        _option("--load-ref", path, "PATH", "take the inputs, and only those, from a saved reference"),
        _option("--load-ref-from-numpy", path, "FILE", "run this Python file and take its list `inputs`"),
        _option("--golden", data, "PATH", "stored inputs and outputs are the reference"),
        _option("--form", one_of(*FORMS), "FORM", "with stored data: dynamic opens all sizes, constant builds it in"),
        _option("--pin-random", switch, "", "always give random operators a seed, the same on both sides"),
    ),
    "steps": (
        _option("--steps", whole(1, _MOST_STEPS), "N", "run N steps, in which each side gets back its own state"),
        _option("--state", _state, "OUT=IN", "this output is fed back as that input, as in 'present.*=past.*'; the "
                "usual names need no option"),
        _option("--prompts", data, "FILE", "one prompt a line, or a .json list of texts or of lists of ids"),
        _option("--tokenizer", _file_or_address, "PATH", "a tokenizer.json or hf:// address (default: the one beside "
                "the model or above it)"),
    ),
    "comparison": (
        _option("--rtol", _tolerance_or_auto, "[NAME=]R", "relative tolerance; NAME is an output or a shell pattern"),
        _option("--atol", _tolerance_or_auto, "[NAME=]A", "absolute tolerance. With neither, the model's rounding is "
                "measured; with one, rounding is added to it"),
        _option("--require", _requirements, "[NAME:]M>=X", "judge all samples together by cosine, snr, top1, top5, "
                "kl or mismatched, as in 'top1>=0.99' or 'logits:kl<=0.01'"),
        _option("--ignore-output", _patterns, "PATTERN", "do not compare the outputs that match; can be repeated"),
        _option("--int-atol", whole(0, 2**64 - 1), "N", "steps by which integers may differ (default 0)"),
        _option("--cast-io", switch, "", "convert inputs and outputs where the two models' float types differ"),
        _option("--unordered", _groups, "A[,B]", "these outputs may be permuted together along their last axis"),
        _option("--verify-with-softmax", whole(-32, 32), "AXIS", "compare after a softmax along this axis"),
        _option("--fail-on", _codes, "CODE[,CODE]", "these warnings make the check inconclusive"),
        _option("--allow", _codes, "CODE[,CODE]", "pass with these warnings, and do not be inconclusive"),
    ),
    "memory": (
        _option("--check-memory", switch, "", "put guard pages around the inputs and all that compiled code allocates"),
    ),
    "timing": (
        _option("-n --n-iteration", whole(1, _MOST_RUNS), "N", "time N runs of each build, and compare them all"),
        _option("-w --warmup", whole(0, _MOST_RUNS), "N", "runs before the timed ones (default 0)"),
    ),
    "saved references and the cache": (
        _option("-s --save-ref", path, "DIR", "where the reference is saved (default check-ref)"),
        _option("--no-save-ref", switch, "", "do not save the reference"),
        _option("--skip-ref", switch, "", "use the saved reference instead of running it"),
        _option("--cache-dir", path, "DIR", "the cache (default CHECKMODEL_CACHE_DIR, or the user's cache folder)"),
        _option("--no-cache", switch, "", "neither read nor write the cache"),
        _option("--cache-ref-model", path, "DIR", "keep the reference side's builds here"),
        _option("--cache-test-model", path, "DIR", "keep the test side's builds here"),
    ),
    "diagnosis": (
        _option("--diagnose", switch, "", "after a failure, find the guilty flags and nodes"),
        _option("--budget", seconds, "SECONDS", "time for the diagnosis (default 600)"),
        _option("--reproducer", path, "DIR", "where reproducers go (default check-repro)"),
        _option("--bisect-for", path, "RESULT.json", "for git bisect run: 0 pass, 1 if it fails like that, else 125"),
    ),
    "reports": (
        _option("--json", path, "PATH", "write the result as JSON; - is standard output"),
        _option("--junit", path, "PATH", "write JUnit XML"),
        _option("--html", path, "DIR", "write an HTML report"),
        _option("--markdown", path, "PATH", "write a summary for a pull request; $GITHUB_STEP_SUMMARY is appended to"),
        _option("--print-input", switch, "", "print the inputs"),
        _option("--print-output", switch, "", "print both sides' outputs"),
        _option("-l --log-level", one_of(*LOG_LEVELS), "LEVEL", "debug shows children's output; warning prints less"),
    ),
}
# fmt: on
OPTIONS = {option.field: option for section in SECTIONS.values() for option in section}
BY_KEY = {
    **{name[2:]: option for option in OPTIONS.values() for name in option.spellings if name.startswith("--")},
    **{field: OPTIONS[field] for field in ("ref", "test", "extra")},
}
REPORT_FIELDS = frozenset(option.field for option in SECTIONS["reports"])

DRAWING = ("seed", "input_value", "lower_bound", "upper_bound", "special_values")
GIVING = ("inputs", "load_ref", "load_ref_from_numpy")
STEPPING = ("steps", "state", "prompts", "tokenizer")
EXCLUSIVE = (
    ("test", "extra"),
    (*GIVING, "shape_info"),
    ("save_ref", "no_save_ref"),
    *((field, "trials") for field in STEPPING),
)
EXCLUDED_BY_GOLDEN = ("ref", "trials", "ref_backend", "ref_compiler", "ref_host", "skip_ref", "shape_info", "save_ref")
_OPEN_TO_A_CALLABLE = ("trials", "shape_info", "save_ref")


def find(key: str) -> Option:
    """The option that a suite key or a Python keyword names."""
    spelling = key.replace("_", "-")
    if spelling not in BY_KEY:
        refusal = script_options.refusal([key], "python")
        raise UsageError(refusal or f"unknown option {key!r}{suggestion(spelling, BY_KEY)}")
    return BY_KEY[spelling]


def read_all(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Python's keywords as converted values by field. None stands for an option that was not given."""
    found = [(find(key), key, value) for key, value in settings.items() if value is not None]
    return {option.field: option.read(value, key) for option, key, value in found}


def is_set(case: Case, field: str) -> bool:
    value, default = getattr(case, field), getattr(Case, field)
    return value is not None if default is None else bool(value != default)


def names_data(case: Case) -> bool:
    return any(is_set(case, field) for field in ("golden", "skip_ref", *GIVING))


def make_case(values: Mapping[str, Any]) -> Case:
    """A case from converted values by field."""
    case = Case(**values)
    if case.extra == ():
        case = replace(case, extra=None)
    is_given = names_data(replace(case, golden=None) if callable(case.golden) else case)
    if case.trials == 1 and is_given and not case.thorough:  # such inputs get no added sets anyway
        case = replace(case, trials=None)
    if case.model is None:
        raise UsageError("no model to check: give one with -m (--help shows examples)")
    pairs = [(first, second) for group in EXCLUSIVE for at, first in enumerate(group) for second in group[at + 1 :]]
    excluded = [field for field in EXCLUDED_BY_GOLDEN if not (callable(case.golden) and field in _OPEN_TO_A_CALLABLE)]
    for first, second in pairs + [("golden", field) for field in excluded]:
        bounds_added_sets = case.thorough and first in GIVING and second == "shape_info"
        if is_set(case, first) and is_set(case, second) and not bounds_added_sets:
            raise UsageError(
                f"{' and '.join('/'.join(OPTIONS[f].spellings[:2]) for f in (first, second))} exclude each other"
            )
    if case.form != "static" and not names_data(case):
        raise UsageError(f"the {case.form} form needs stored data: give --golden or --inputs")
    if case.form != "static" and (case.thorough or case.trials):
        raise UsageError(f"the {case.form} form runs only on its stored data, so not with --thorough or --trials")
    if case.form != "static" and (stepping := [field for field in STEPPING if is_set(case, field)]):
        raise UsageError(f"the {case.form} form runs only on its stored data, so not with --{stepping[0]}")
    return case


def to_arguments(case: Case) -> list[str] | None:
    """The command line of a case, without its reports; None if it holds Python objects."""
    words: list[str] = []
    for field, option in OPTIONS.items():
        if field in REPORT_FIELDS or not is_set(case, field):
            continue
        value, name = getattr(case, field), option.spellings[0]
        if isinstance(value, bool):
            words.append(name)
        elif isinstance(value, PerOutput):
            texts = [] if value.default is None else [_tolerance_text(value.default)]
            texts += [f"{output}={_tolerance_text(number)}" for output, number in value.by_name.items()]
            words += [word for text in texts for word in (name, text)]
        elif option.convert in (_requirements, _patterns, _state):
            words += [word for wanted in value for word in (name, str(wanted))]
        elif option.convert is _groups:
            words += [word for group in value for word in (name, ",".join(group))]
        elif option.convert in (flags, _codes):
            words += [name, shlex.join(value) if option.convert is flags else ",".join(value)]
        elif isinstance(value, (str, Path, int, float)):
            words += [name, str(value)]
        else:
            return None
    return words
