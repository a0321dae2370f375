"""YAML as people type it. Every scalar stays text with its line, so `1e-5` and `no` mean what their option says."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from checkmodel.system import limits
from checkmodel.tensors.external import reject_placeholder
from checkmodel.values.errors import UsageError

_MERGE, _NULL = "tag:yaml.org,2002:merge", "tag:yaml.org,2002:null"
_NO_BREAK_SPACE = re.compile("^[ \ufeff-]*([\\w-]+:)?\xa0", re.MULTILINE)  # where YAML needs a real one
_LARGEST_FILE_PER_VALUE = 32
_HINTS = {"alias": "; put a value that starts with * in quotes", "'\\t'": "; indent with spaces, not tabs"}


class Item(NamedTuple):
    value: Any  # text, None, a list of items, or a dict of them
    where: str

    def error(self, problem: str) -> UsageError:
        return UsageError(f"{self.where}: {problem}")

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return [item.plain() for item in self.value] if isinstance(self.value, list) else self.value

    def items(self) -> list[Item]:
        """A list's items; a single value is a list of one."""
        return self.value if isinstance(self.value, list) else [self]

    def mapping(self, what: str) -> dict[str, Item]:
        if not isinstance(self.value, dict):
            raise self.error(f"{what} must be a mapping of keys to values")
        return self.value

    def text(self, what: str) -> str:
        if not isinstance(self.value, str) or not self.value:
            raise self.error(f"{what} needs one value")
        return self.value


def _compose(data: bytes, path: Path) -> yaml.Node | None:
    try:
        loader = yaml.SafeLoader(data)
    except yaml.reader.ReaderError as error:
        if error.encoding == "unicode":
            problem = f"it holds the control character {error.character:#04x}; save it as plain UTF-8 text"
            raise UsageError(f"{path}: {problem}") from None
        line = data.count(b"\n", 0, error.position) + 1
        raise UsageError(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None
    if pasted := _NO_BREAK_SPACE.search(loader.buffer):
        line = loader.buffer.count("\n", 0, pasted.end()) + 1
        raise UsageError(f"{path}:{line}: a no-break space, as pasted from a web page; type a plain space instead")
    return loader.get_single_node()


def load(path: Path) -> Item:
    reject_placeholder(path, "suite file")
    limits.YAML_VALUES.enforce(path.stat().st_size // _LARGEST_FILE_PER_VALUE, f"{path}: its length in values")
    try:
        root = _compose(path.read_bytes(), path)
        if root is None:
            raise UsageError(f"suite file {path} is empty")
        limits.YAML_VALUES.enforce(_size(root, {}), f"{path}: its values, with aliases expanded")
        return _convert(root, path, root)
    except yaml.MarkedYAMLError as error:
        mark, cause = error.problem_mark or error.context_mark, " ".join(filter(None, [error.context, error.problem]))
        hint = next((hint for word, hint in _HINTS.items() if word in cause), "")
        raise UsageError(f"{path}:{mark.line + 1 if mark else 1}: not valid YAML: {cause}{hint}") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        if isinstance(error, UsageError):
            raise
        raise UsageError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None
    except RecursionError:
        raise UsageError(f"{path}: it is nested too deeply, or an alias contains itself") from None


def _size(node: yaml.Node, known: dict[int, int]) -> int:
    """Without expanding anything: an alias is the same node, and is measured once."""
    if id(node) not in known:
        pairs = isinstance(node, yaml.MappingNode)
        children = (
            []
            if isinstance(node, yaml.ScalarNode)
            else [part for pair in node.value for part in pair]
            if pairs
            else node.value
        )
        known[id(node)] = 1 + sum(_size(child, known) for child in children)
    return known[id(node)]


def _convert(node: yaml.Node, path: Path, place: yaml.Node) -> Item:
    where = f"{path}:{place.start_mark.line + 1}"
    if isinstance(node, yaml.ScalarNode):
        return Item(None if node.tag == _NULL else node.value, where)
    if isinstance(node, yaml.SequenceNode):
        return Item([_convert(child, path, child) for child in node.value], where)
    own: dict[str, Item] = {}
    merged: dict[str, Item] = {}
    for key, child in node.value:
        item = _convert(child, path, key)
        if key.tag == _MERGE:
            for source in item.items():
                merged = source.mapping("what << merges") | merged
        elif not isinstance(key, yaml.ScalarNode):
            raise item.error("a key must be plain text")
        elif key.value in own:
            raise item.error(f"the key {key.value!r} is repeated; it first stands at {own[key.value].where}")
        else:
            own[key.value] = item
    return Item(merged | own, where)
