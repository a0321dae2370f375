"""The idioms that a hunt starts from."""

from __future__ import annotations

import onnx

from checkmodel.hunt.command import HuntCommand
from checkmodel.hunt.generator.drafts import mentions, require_usable
from checkmodel.hunt.generator.spelling import BUILT_IN, read_idioms
from checkmodel.hunt.messages import Corpus
from checkmodel.values.errors import UsageError
from checkmodel.values.text import suggestion


def corpus_of(command: HuntCommand) -> tuple[Corpus, list[str]]:
    """With notes on what was left out."""
    idioms = [idiom for path in command.idioms for idiom in read_idioms(path)]
    notes: list[str] = []
    for idiom in idioms:
        require_usable(idiom)
    if command.near is not None:
        from checkmodel.hunt.model_parts import windows_of

        windows, notes = windows_of(command.near, command.shape_info)
        idioms += windows
    elif not command.only_given:
        idioms = read_idioms(BUILT_IN) + idioms
    standard = {schema.name for schema in onnx.defs.get_all_schemas()}
    for operator in command.operators:
        if operator not in standard:
            raise UsageError(f"--ops: ONNX has no operator {operator!r}{suggestion(operator, standard)}")
        if not any(mentions(idiom, [operator]) for idiom in idioms):
            where = f"no usable part of {command.near}" if command.near is not None else "no idiom"
            raise UsageError(f"--ops: {where} has {operator}; --idioms adds your own")
    chosen = [idiom for idiom in idioms if not command.operators or mentions(idiom, command.operators)]
    return Corpus(command.seed, [[idiom.name, idiom.text] for idiom in chosen], list(command.operators)), notes
