"""Answering one run's calls of zDNN, and putting what they show into the model's terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from checkmodel.backends.program import Remark
from checkmodel.nnpa.emulation import zdnn
from checkmodel.nnpa.emulation.calls import Call, Memory
from checkmodel.nnpa.emulation.refusal import Refusal
from checkmodel.values.errors import StageFailure

_IGNORED = "The compiled code ignores that status, so on an IBM Z the call's result would be undefined."
_UNKNOWN = "Only some versions of onnx-mlir's wrappers split such a call, and the emulation cannot see which is used"


def kind_of(operator: str) -> str:
    """One word for an operation of ZHigh, and for each of zDNN's calls that it may become."""
    word = operator.lower().replace("_", "")
    return next((kind for kind in ("quantizedmatmul", "matmul", "reduce") if word.startswith(kind)), word)


class CallLog:
    def __init__(self, level: int = 0, sites: Mapping[str, Sequence[str]] | None = None) -> None:
        """`sites` has, for each kind of call, the nodes that make it, in their order."""
        self._level, self._sites = level, sites or {}
        self._counts: Counter[str] = Counter()
        self._first_out_of_range = ""
        self._has_skipped = False
        self.remarks: list[Remark] = []

    @property
    def has_used_nnpa(self) -> bool:
        return bool(self._counts)

    @property
    def has_used_8_bits(self) -> bool:
        return "quantizedmatmul" in self._counts

    def answer(self, memory: Memory, symbol: str, words: Sequence[int], number: float) -> int:
        operator, node = zdnn.operator_of(symbol), ""
        if operator:
            self._counts[kind := kind_of(operator)] += 1
            nodes = self._sites.get(kind, ())
            node = nodes[(self._counts[kind] - 1) % len(nodes)] if nodes else ""
        try:
            call = zdnn.call(memory, self._level, symbol, words, number)
        except Refusal as refusal:
            whose = f"The call is that of the node {node}. " if node else ""
            raise self._failure(f"zDNN would refuse the call {symbol}: {refusal}", whose + _IGNORED) from None
        if operator:  # what a conversion lets through shows in the call that reads it
            self._note(call, f"the node {node} ({symbol})" if node else f"a call of {symbol}")
        if call.aborts:
            what = f"onnx-mlir's wrapper would abort in {symbol}: it splits the call, and a value is out of range"
            raise self._failure(what, is_crash=True)
        return call.returned

    def _note(self, call: Call, where: str) -> None:
        if call.excess:
            what = f"{where} is beyond NNPA's limits: its {call.excess}"
            self.remarks.append(Remark("beyond-limits", f"{what}. {_UNKNOWN}", is_doubt=True))
        if call.out_of_range and not self._first_out_of_range:
            place = "the result" if call.out_of_range == "result" else "an operand"
            self._first_out_of_range = f"a value that DLFloat16 cannot hold first arose in {place} of {where}"
            self.remarks.append(Remark("out-of-range", self._first_out_of_range))
        if call.left_undone and not self._has_skipped:
            self._has_skipped = True
            self.remarks.append(Remark("out-of-range", f"{where} met a value out of range, and {call.left_undone}"))

    def _failure(self, *lines: str, is_crash: bool = False) -> StageFailure:
        earlier = [f"In this run, {self._first_out_of_range}."] if self._first_out_of_range else []
        return StageFailure("\n".join([*lines, *earlier]), "crash" if is_crash else "error")
