"""Counts the planted faults that each tool catches with its own defaults."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path

from get_models import get
from mutants import MUTANTS, plant
from workloads import CHECK, polygraphy

_TOOLS = ("Polygraphy", "checkmodel", "checkmodel `--thorough`")
_LEAST_BY_DEFAULT = 14


def _run(*command: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)


def _by_polygraphy(model: Path, other: Path) -> str:
    start = ("polygraphy", "run", "--onnxrt", "--graph-optimization-level")
    _run(*start, "ORT_DISABLE_ALL", model, "--save-inputs", "i.json", "--save-outputs", "r.json").check_returncode()
    done = _run(*start, "ORT_ENABLE_ALL", other, "--load-inputs", "i.json", "--load-outputs", "r.json")
    return (
        "passes" if not done.returncode else "fails" if "Difference exceeds" in done.stdout + done.stderr else "error"
    )


def _by_checkmodel(model: Path, other: Path, *options: str) -> str:
    result = json.loads(_run(*CHECK, model, "--test-model", other, "--no-save-ref", "--json", "-", *options).stdout)
    return {"pass": "passes", "mismatch": "fails"}.get(result["status"], "error")


def _row(title: str, model: Path, other: Path) -> list[str]:
    verdicts = [_by_polygraphy(model, other), _by_checkmodel(model, other), _by_checkmodel(model, other, "--thorough")]
    print("| " + " | ".join([title, *verdicts]) + " |", flush=True)
    return verdicts


def report(models: Path) -> bool:
    """Whether the default check fails enough of the faults and --thorough all, and both pass the sound models."""
    polygraphy(models)  # which says so if it is missing
    print("\n| " + " | ".join(["Fault", *_TOOLS]) + " |\n" + "|---" * 4 + "|")
    originals = {mutant.model: get(mutant.model, models) for mutant in MUTANTS}
    sound = [_row(f"{name}: none", model, model) for name, model in originals.items()]
    faulty = [
        _row(
            f"{mutant.model}: {mutant.title}",
            model := originals[mutant.model],
            plant(mutant, model, Path("faulty.onnx")),
        )
        for mutant in MUTANTS
    ]
    counts = [verdicts.count("fails") for verdicts in zip(*faulty, strict=True)]
    print("| " + " | ".join([f"Caught, of {len(MUTANTS)}", *map(str, counts)]) + " |")
    is_calm = all(verdicts[1:] == ["passes", "passes"] for verdicts in sound)
    return is_calm and counts[1] >= _LEAST_BY_DEFAULT and counts[2] == len(MUTANTS)
