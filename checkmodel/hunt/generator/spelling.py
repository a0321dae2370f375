"""Idioms: ONNX text with choices in it. docs/hunting.md describes the format."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from checkmodel.values.errors import UsageError

BUILT_IN = Path(__file__).with_name("idioms")
SUFFIXES = (".idioms", ".onnxtext", ".onnxtxt")

_DECLARATION = re.compile(r"^[ \t]*(\$\w+(?:[ \t]*,[ \t]*\$\w+)*)[ \t]*=(.*)$", re.MULTILINE)
_VARIABLE, _INNERMOST_CHOICE = re.compile(r"\$\w+"), re.compile(r"\$\{([^{}]*)\}")
_MORE_CHOICES = re.compile(r"\n\s*\|")
_NAME = re.compile(r'([\w.-]+|"[^"]*")\s*\(')

Choose = Callable[[Sequence[str]], str]


class Idiom(NamedTuple):
    name: str
    text: str  # with the declarations that hold for it
    place: str = ""  # its file and line


def read_idioms(path: Path) -> list[Idiom]:
    """From a file, or from the files of a folder."""
    files = sorted(file for file in path.rglob("*") if file.suffix.lower() in SUFFIXES) if path.is_dir() else [path]
    found = [idiom for file in files for idiom in _idioms_in(file)]
    if not found:
        raise UsageError(f"--idioms {path} holds no idiom; a folder's files must end in {' or '.join(SUFFIXES[:2])}")
    return found


def _idioms_in(file: Path) -> Iterator[Idiom]:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise UsageError(f"--idioms {file} is not UTF-8 text; for a model in binary form, use --near") from None
    shared: list[str] = []
    own: list[str] = []
    first = depth = 0
    for number, line in enumerate(text.splitlines(), 1):
        code = re.sub(r'("[^"]*")|#.*', lambda found: found[1] or "", line).rstrip()
        if not own and (_DECLARATION.match(code) or _MORE_CHOICES.match(f"\n{code}")):
            shared.append(code)
        elif code:
            first = first if own else number
            own.append(code)
            depth += code.count("{") - code.count("}")
            body = "\n".join(own)
            if not depth and _ends_a_graph(body):
                name = _NAME.search(body)
                yield Idiom(
                    name[1] if name else file.stem,
                    _MORE_CHOICES.sub("|", "\n".join([*shared, body])),
                    f"{file}:{first}",
                )
                own = []
    if own:
        raise UsageError(f"--idioms {file}:{first}: this is not a whole graph, which ends with its nodes in braces")


def _ends_a_graph(text: str) -> bool:
    """The other braces hold the values of initialisers, and follow an equals sign."""
    depth = 0
    for at in reversed(range(len(text) if text.endswith("}") and "=>" in text else 0)):
        depth += {"}": 1, "{": -1}.get(text[at], 0)
        if not depth:
            return not text[:at].rstrip().endswith(("=", "$"))
    return False


def spell(idiom: Idiom, choose: Choose) -> str:
    """Plain ONNX text. A variable stands for the same choice wherever it is used. Raises ValueError."""
    declared = {
        name: (_VARIABLE.findall(names), choices)
        for names, choices in _DECLARATION.findall(idiom.text)
        for name in _VARIABLE.findall(names)
    }
    chosen: dict[str, str] = {}

    def value_of(found: re.Match[str]) -> str:
        if (name := found.group()) not in chosen:
            if name not in declared:
                raise ValueError(f"{name} is not declared, or stands for itself")
            names, choices = declared.pop(name)
            values = choose(expand(choices).split("|")).split(";")
            if len(values) != len(names):
                raise ValueError(f"each choice for {', '.join(names)} needs {len(names)} values, with ; between them")
            chosen.update(zip(names, map(str.strip, values), strict=True))
        return chosen[name]

    def expand(text: str) -> str:
        text, replaced = _VARIABLE.sub(value_of, text), 1
        while replaced:
            text, replaced = _INNERMOST_CHOICE.subn(lambda found: choose(found[1].split("|")).strip(), text)
        return text

    return expand(_DECLARATION.sub("", idiom.text)).strip()
