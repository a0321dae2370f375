"""The command line's grammar."""

from __future__ import annotations

import argparse
import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from checkmodel.values import options, script_options
from checkmodel.values.case import DEFAULT_RESULTS_FOLDER
from checkmodel.values.errors import UsageError
from checkmodel.values.text import suggestion
from checkmodel.version import VERSION

_DESCRIPTION = """\
Does this ONNX model still compute the same thing under these flags? Compiles it
twice, runs both builds on several sets of inputs, and compares their outputs
within what rounding explains.

examples:
  checkmodel -m model.onnx -r "-O0" -a "--maccel=NNPA" --atol 1e-5
  checkmodel -m model.onnx --diagnose
  checkmodel -m model.onnx --ref-backend ort --test-backend openvino
  checkmodel -m model.onnx --test-model int8.onnx --inputs DIR --require "top1>=0.99"
  checkmodel -m model.onnx --golden test_data_set_0 --rtol 1e-3"""
_EPILOGUE = """\
other commands, each with its own --help:
  checkmodel compare REFERENCE TEST    compare stored tensors
  checkmodel suite CONFIG.yaml         run many checks
  checkmodel hunt                      find a compiler's bugs with no model
  checkmodel report RESULT...          merge results, also over time
  checkmodel backends                  show what is usable here
  checkmodel cache [--clear]           show or empty the cache

exit codes:
  0 pass   1 mismatch   2 error   3 test side failed   4 inconclusive
  5 reference side failed   70 a bug in checkmodel"""
_HUNT_EPILOGUE = """\
examples:
  checkmodel hunt --backend ort --budget 300
  checkmodel hunt --ref-backend ort --test-backend onnx-mlir -t "-O3 --maccel=NNPA"
  checkmodel hunt --backend ort --near model.onnx --known known.json

exit codes:
  0 nothing new   1 a new finding   2 error   4 inconclusive, as when no model was compared"""
SIDE_FIELDS = (
    *("ref", "test", "extra", "backend", "ref_backend", "test_backend", "ref_compiler", "test_compiler"),
    *("ref_host", "test_host", "host_python", "compiler_id", "timeout", "cache_dir", "no_cache", "log_level"),
)
_LEADING_FIELDS = (
    *("model", "ref", "test", "extra", "test_model", "backend"),
    *("thorough", "inputs", "rtol", "atol", "require", "diagnose"),
)
_COMPARE_FIELDS = (
    "rtol",
    "atol",
    "require",
    "ignore_output",
    "int_atol",
    "unordered",
    "verify_with_softmax",
    "fail_on",
    "allow",
    "json",
    "junit",
    "html",
    "markdown",
)
_SUITE_FIELDS = (
    *("backend", "ref_backend", "test_backend", "ref_compiler", "test_compiler", "compiler_id"),
    *("ref_host", "test_host", "host_python", "diagnose", "budget", "timeout", "cache_dir", "no_cache", "log_level"),
)


class Parser(argparse.ArgumentParser):
    """Takes the word after an option as its value even if it starts with a dash, as in `-r -O0`."""

    def __init__(self, command: str, description: str, **settings: Any) -> None:
        super().__init__(
            f"checkmodel {command}".strip(),
            description=description,
            allow_abbrev=False,
            formatter_class=lambda prog: argparse.RawDescriptionHelpFormatter(prog, max_help_position=30),
            **settings,
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(message)

    def add_options(self, chosen: Iterable[options.Option], title: str | None = None) -> None:
        group = self.add_argument_group(title) if title else self
        for option in chosen:
            value: dict[str, Any] = {
                "action": "append" if option.repeats else "store",
                "metavar": option.metavar,
            }
            kind = value if option.metavar else {"action": "store_const", "const": True}
            group.add_argument(*option.spellings, dest=option.field, help=option.help, **kind)

    def read(self, arguments: Sequence[str]) -> argparse.Namespace:
        known = self._option_string_actions
        joined, words = [], iter(arguments)
        for word in words:
            action = known.get(word)
            if action and action.nargs != 0 and (value := next(words, None)) is not None:
                if value == "--" or (value.startswith("--") and value in known and action.metavar != "FLAGS"):
                    raise UsageError(f"{word} needs a value")
                word = f"{max(action.option_strings, key=len)}={value}"
            joined.append(word)
        namespace, unknown = self.parse_known_args(joined)
        if self.prog == "checkmodel" and (refusal := script_options.refusal(unknown, "command")):
            raise UsageError(refusal)
        if unknown and unknown[0].startswith("-"):
            name = unknown[0].split("=")[0]
            raise UsageError(f"unknown option {name}{suggestion(name, known) or '; compiler flags go in -r, -t or -a'}")
        if unknown:
            raise UsageError(f"unexpected argument {unknown[0]!r}; a model goes after -m, and several flags in quotes")
        return namespace


def value_in(arguments: Sequence[str], option: str) -> str | None:
    """From a command line that may not parse, so that even then no earlier green report is left in place."""
    words = [part for word in arguments for part in (word.split("=", 1) if word.startswith("--") else [word])]
    values = [value for name, value in itertools.pairwise(words) if name == option and value[:2] not in ("", "--")]
    return values[-1] if values else None


def path_in(arguments: Sequence[str], option: str) -> Path | None:
    return options.path(value) if (value := value_in(arguments, option)) else None


def option_values(namespace: argparse.Namespace) -> dict[str, Any]:
    given = ((option, getattr(namespace, field, None)) for field, option in options.OPTIONS.items())
    return {option.field: option.read(value) for option, value in given if value is not None}


def check_parser() -> Parser:
    usage = "checkmodel -m MODEL [-r FLAGS] [-t FLAGS | -a FLAGS] [--rtol R] [--atol A] [options]"
    parser = Parser("", _DESCRIPTION, usage=usage, epilog=_EPILOGUE, add_help=False)
    parser.add_options((options.OPTIONS[field] for field in _LEADING_FIELDS), "what most checks need")
    for title, section in options.SECTIONS.items():
        parser.add_options((option for option in section if option.field not in _LEADING_FIELDS), title)
    about = parser.add_argument_group("about checkmodel")
    about.add_argument("-h", "--help", action="help", help="show this help")
    about.add_argument("--version", action="version", version=f"checkmodel {VERSION}", help="show the version")
    return parser


def compare_parser() -> Parser:
    parser = Parser("compare", "Compare .npy, .npz or .pb files, or folders of them.")
    parser.add_argument("reference_path", metavar="REFERENCE", type=options.path)
    parser.add_argument("test_path", metavar="TEST", type=options.path)
    chosen = (options.OPTIONS[field] for field in _COMPARE_FIELDS)
    atol = "absolute tolerance. Both default by type, as in torch.testing.assert_close"
    parser.add_options(own._replace(help=atol) if own.field == "atol" else own for own in chosen)
    return parser


def suite_parser() -> Parser:
    parser = Parser(
        "suite", "Run the checks of a YAML file. Exit 0 if all end as expected, 1 if not, 2 for a bad config."
    )
    add = parser.add_argument
    add("config", metavar="CONFIG.yaml", type=options.path)
    add(
        "--out",
        metavar="DIR",
        type=options.path,
        default=DEFAULT_RESULTS_FOLDER,
        help="for the reports (default check-results)",
    )
    add("-j", "--jobs", metavar="N", help="cases at a time (default: one for each core)")
    add("--shard", metavar="I/N", default="1/1", help="run only the I-th of N parts, counted from 1")
    add(
        "-k",
        "--select",
        metavar="PATTERN",
        action="append",
        help="run only cases whose name contains or matches this",
    )
    add("--list", action="store_true", help="print the cases' names, and run nothing")
    add("--rerun-failed", action="store_true", help="keep the good results in --out that still hold, and run the rest")
    _add_markdown(parser)
    _add_cluster(parser)
    _add_known(parser)
    parser.add_options((options.OPTIONS[field] for field in _SUITE_FIELDS), "for every case, whatever the file says")
    return parser


def hunt_parser() -> Parser:
    usage = "checkmodel hunt [--backend B] [-r FLAGS] [-t FLAGS | -a FLAGS] [--budget SECONDS] [options]"
    description = "Find a compiler's bugs with generated models, and write a reproducer for each."
    parser = Parser("hunt", description, usage=usage, epilog=_HUNT_EPILOGUE)
    add = parser.add_argument
    add("--budget", metavar="SECONDS", help="time for the whole hunt (default 300)")
    add("--seed", metavar="N", help="another seed gives other models (default 42)")
    add("-j", "--jobs", metavar="N", help="models at a time (default: one for each core)")
    add("--near", metavar="MODEL", help="hunt in small parts of this model")
    add("--shape-info", metavar="SPEC", help="its dynamic sizes, as in a check")
    add("--ops", metavar="OP[,OP]", action="append", help="only models with one of these operators")
    add("--idioms", metavar="PATH", action="append", help="also start from the idioms in this file or folder")
    add("--only-given", action="store_true", help="start only from those, and not from the built-in ones")
    add("--models", metavar="N", help="stop after this many models, if the budget lasts")
    add("--replay", metavar="INDEX", help="run only this case of the seed, and say what becomes of it")
    add("--out", metavar="DIR", help="for the reports and reproducers (default check-results)")
    _add_markdown(parser)
    _add_known(parser)
    _add_cluster(parser)
    sides = [options.OPTIONS[field] for field in SIDE_FIELDS]
    timeout = "after this long a compile or a run hangs (default 10, or 120 for a backend that builds files)"
    parser.add_options((side._replace(help=timeout) if side.field == "timeout" else side for side in sides), "sides")
    return parser


def _add_cluster(parser: Parser) -> None:
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run the cases on this Dask cluster")
    wait = "how long to wait for a usable Dask worker (default 30)"
    parser.add_argument("--worker-wait", metavar="SECONDS", default="30", help=wait)


def _add_markdown(parser: Parser) -> None:
    """Under another name than a check's, since it is of the whole and not of each case."""
    option = options.OPTIONS["markdown"]
    parser.add_argument(option.long, dest="summary", metavar=option.metavar, type=option.read, help=option.help)


def _add_known(parser: Parser) -> None:
    parser.add_argument("--known", metavar="FILE", type=options.path, help="fail only for what FILE does not foresee")
    parser.add_argument("--update-known", action="store_true", help="record these results in that file")


def report_parser() -> Parser:
    parser = Parser("report", "Merge the results of shards, architectures and days into one report.")
    parser.add_argument("results", metavar="RESULT", nargs="+", type=options.path, help="a results.json, or its folder")
    parser.add_argument("--out", metavar="DIR", type=options.path, required=True, help="for the merged reports")
    parser.add_argument(
        "--baseline", metavar="RESULT", type=options.path, help="show what has changed since this result"
    )
    parser.add_argument("--require-arch", metavar="A[,B]", help="fail unless each of these architectures has results")
    _add_markdown(parser)
    _add_known(parser)
    return parser


def cache_parser() -> Parser:
    parser = Parser("cache", "Show the cache of builds and reference outputs.")
    parser.add_argument("--clear", action="store_true", help="empty it")
    parser.add_options([options.OPTIONS["cache_dir"]])
    return parser
