"""Which outputs are meant to be fed back as inputs: by their names, or else by what the graph does with them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from checkmodel.graph import walk
from checkmodel.graph.model import Model
from checkmodel.graph.read.usage import Usage
from checkmodel.tensors import dtypes
from checkmodel.values.errors import UsageError
from checkmodel.values.ports import Port, Signature
from checkmodel.values.text import listing, shape_text

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+")
_CACHES = {"past", "cache", "caches"}
_STATES = _CACHES | {"state", "states", "h", "c", "hx", "cx", "hidden", "cell", "memory", "mem", "mems", "cached"}
_TIMES = {
    *("past", "prev", "previous", "old", "init", "initial", "in", "input"),
    *("present", "next", "new", "updated", "final", "out", "output", "n"),
}
_RESULTS = {"r", "y"}  # as in WeNet's r_att_cache and an LSTM's Y_h
_MERE_SIDES = {"in", "input", "out", "output"}
_OF_TOKENS, _LENGTHS = {"mask", "ids", "position", "positions"}, {"len", "lens", "length", "lengths"}
_INITIAL_STATES = {5: 1, 6: 2}  # a recurrent operator's operands, with the results that follow them


def words_of(name: str) -> list[str]:
    """Without `key_values`, which says nothing of what one tensor holds."""
    plain = re.sub(r"(?i)key_?values|(?<![a-z])kv(?![a-z])", "_", name)
    spaced = re.sub(r"(?<![A-Za-z])([hc])n(?![a-z])", r"\1_n", plain)
    return [word.lower() for word in _WORDS.findall(spaced)]


def is_cache(name: str) -> bool:
    return not _CACHES.isdisjoint(words_of(name))


def state_of(model: Model, signature: Signature, patterns: Sequence[str]) -> dict[str, str]:
    """Each output with the input that gets it. `patterns` are those of --state, which have the last word."""
    outputs = {port.name: port for port in signature.outputs}
    inputs = {port.name: port for port in signature.inputs}
    pairs: dict[str, str] = {}

    def add(found: Iterable[tuple[str, str]]) -> None:
        for made, fed in found:
            if made not in pairs and fed not in pairs.values() and not _unlike(outputs[made], inputs[fed]):
                pairs[made] = fed

    for made, fed in (pair for pattern in patterns for pair in _named(pattern, outputs, inputs)):
        if pairs.setdefault(made, fed) != fed or list(pairs.values()).count(fed) > 1:
            raise UsageError(f"--state pairs {made} with {fed}, and one of them with another as well")
    if len(inputs) > 1 and len(outputs) > 1:  # a state alone would be a counter, or a coincidence of names
        like_states = [name for name in inputs if not _STATES.isdisjoint(words_of(name))]
        add([*_by_names(like_states, outputs), *_by_graph(model, signature)])
        if pairs:
            add(_companions([port for port in signature.inputs if port.name not in pairs.values()], outputs))
    return {name: pairs[name] for name in outputs if name in pairs}


def _named(pattern: str, outputs: dict[str, Port], inputs: dict[str, Port]) -> Iterator[tuple[str, str]]:
    made, _, fed = (part.strip() for part in pattern.partition("="))
    start, star, end = made.partition("*")
    matches = (re.fullmatch(f"{re.escape(start)}({'.*' * len(star)}){re.escape(end)}", name) for name in outputs)
    found = {match[0]: fed.replace("*", match[1]) for match in matches if match}
    if not found:
        raise UsageError(f"--state {pattern}: there is no output {made} for {fed}; the outputs are {listing(outputs)}")
    for output, name in found.items():
        if name not in inputs:
            raise UsageError(
                f"--state {pattern}: there is no input {name} for {output}; the inputs are {listing(inputs)}"
            )
        if _unlike(outputs[output], inputs[name]):
            raise UsageError(
                f"--state {pattern}: {_shown(outputs[output])} cannot be fed back as {_shown(inputs[name])}"
            )
        yield output, name


def _unlike(made: Port, fed: Port) -> bool:
    if made.element_type and (made.element_type, made.containers) != (fed.element_type, fed.containers):
        return True
    if made.dims is None or fed.dims is None:
        return False
    sizes = ((ours, theirs) for ours, theirs in zip(made.dims, fed.dims, strict=False) if ours != theirs)
    return len(made.dims) != len(fed.dims) or any(all(isinstance(size, int) for size in pair) for pair in sizes)


def _shown(port: Port) -> str:
    element = dtypes.of_code(port.element_type).name if port.element_type else "?"
    shape = "" if port.dims is None else f"[{shape_text(port.dims)}]"
    return f"{port.name} ({' of '.join([*port.containers, element])}{shape})"


def _timeless(words: Sequence[str]) -> tuple[str, ...]:
    """What a state's name is in the past and in the present alike."""
    rest = [word for word in words if word not in _TIMES]
    return (*sorted(word for word in rest if not word.isdigit()), *filter(str.isdigit, rest))


def _companions(ports: Sequence[Port], outputs: Collection[str]) -> Iterator[tuple[str, str]]:
    """Beside a state, `count_out` feeds `count`. The first input of any size is data, even if it is `audio_in`."""
    data = next((port for port in ports if port.dims is None or any(size != 1 for size in port.dims)), None)
    shapes = {port.name: port.dims for port in ports if _timeless(words_of(port.name))}
    found = {fed: made for made, fed in _by_names(list(shapes), outputs)}
    is_data_named_alike = bool(data and found.pop(data.name, None))
    for fed, made in found.items():
        words = {*words_of(made), *words_of(fed)}
        is_a_channel = data and is_data_named_alike and shapes[fed] == data.dims
        may_be_data = words & _TIMES <= _MERE_SIDES and (is_a_channel or not words.isdisjoint(_LENGTHS))
        if words.isdisjoint(_OF_TOKENS) and not may_be_data and len(ports) > 1:
            yield made, fed


def _by_names(inputs: Sequence[str], outputs: Iterable[str]) -> Iterator[tuple[str, str]]:
    makers = defaultdict(list)
    for name in outputs if inputs else ():
        if (key := _timeless(words := words_of(name))) or "present" in words:
            makers[key].append(name)
        if words[1:] and words[0] in _RESULTS:
            makers[_timeless(words[1:])].append(name)
    for name in inputs:
        key = _timeless(words_of(name))
        found = makers.get(key) or (makers.get(key[:-1], []) if key[1:] == ("0",) else [])  # h0 and hn
        if len(found) == 1 and found[0] != name and key != ("hidden", "states"):  # those are a layer's data
            yield found[0], name


def _by_graph(model: Model, signature: Signature) -> Iterator[tuple[str, str]]:
    """PyTorch's exporter names an output after its operator."""
    if model.outline is None:
        return
    caches = [port.name for port in signature.inputs if is_cache(port.name)]
    recurs = any(walk.facts(node).span == "recurrence" for node in model.outline.graph.node)
    usage = Usage(model, {}) if caches or recurs else None
    for name in (port.name for port in signature.inputs if recurs or port.name in caches):
        assert usage
        results = set()
        for node, slot, *_ in usage.reached_by(name):
            if walk.facts(node).span == "recurrence" and slot in _INITIAL_STATES:
                results.update(node.output[_INITIAL_STATES[slot] :][:1])
            elif name in caches and node.op_type == "Concat" and slot == 0 and usage.source(node.input[0]) == name:
                results.add(node.output[0])
            elif name in caches and node.op_type.endswith("Attention"):
                results.update(node.output[1 + sum(own in caches for own in node.input[:slot]) :][:1])
        if len(found := _outputs_holding(usage, results)) == 1:
            yield found.pop(), name


def _outputs_holding(usage: Usage, names: set[str]) -> set[str]:
    """The nearest outputs in which these values arrive unchanged."""
    seen = set(names)
    while names and not names & usage.outputs:
        names = {own for name in names for use in usage.uses(name) for own in usage.carriers(*use)} - seen
        seen |= names
    return names & usage.outputs
