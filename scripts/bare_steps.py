"""The loop that people write by hand: two sessions, each with its own cache, and a comparison of their logits.

Usage: bare_steps.py MODEL TEST_MODEL PROMPTS STEPS. It prints the top-1, the KL and the largest error as JSON.
"""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

_HEAD_SIZE = 64  # SmolLM2's, which onnxruntime-genai's export leaves open


class Side:
    def __init__(self, model: str, level: str) -> None:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
        # Otherwise the idle session's threads would slow the other, and flatter checkmodel.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self._session = onnxruntime.InferenceSession(model, options)
        self._inputs = {port.name: port.shape for port in self._session.get_inputs()}
        self._pasts = [port.name.replace("present", "past_key_values") for port in self._session.get_outputs()[1:]]
        self._cache: dict[str, np.ndarray] = {}

    def last_logits(self, tokens: list[int], past: int) -> np.ndarray:
        if not past:
            self._cache = {name: np.zeros((1, self._inputs[name][1], 0, _HEAD_SIZE), "f4") for name in self._pasts}
        feed = {
            "input_ids": np.array([tokens[past:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(past, len(tokens))[None],
        }
        logits, *cache = self._session.run(None, {name: (feed | self._cache)[name] for name in self._inputs})
        self._cache = dict(zip(self._pasts, cache, strict=True))
        return logits[0, -1].astype(np.float64)


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max()
    return shifted - np.log(np.exp(shifted).sum())


def main(model: str, test_model: str, prompts: str, steps: str) -> None:
    tokenizer = Tokenizer.from_file(str(Path(model).with_name("tokenizer.json")))
    sides, figures = (Side(model, "ORT_DISABLE_ALL"), Side(test_model, "ORT_ENABLE_ALL")), []
    for prompt in Path(prompts).read_text().splitlines():
        tokens, past = tokenizer.encode(prompt).ids, 0
        for _ in range(int(steps)):
            ours, theirs = (side.last_logits(tokens, past) for side in sides)
            kl = np.exp(log_softmax(ours)) @ (log_softmax(ours) - log_softmax(theirs))
            figures.append((ours.argmax() == theirs.argmax(), kl, np.abs(ours - theirs).max()))
            tokens, past = [*tokens, int(ours.argmax())], len(tokens)
    same, kl, errors = np.transpose(figures)
    print(json.dumps({"top1": same.mean(), "kl": kl.mean(), "max_abs": errors.max()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
