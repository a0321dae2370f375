"""A program: runs onnx-mlir, and puts each distinct IR that it prints into a file. Other output passes through.

A run prints the whole module, weights included, about a hundred times, which neither a log nor a disk should hold.
Usage: split_dumps.py FOLDER COMMAND...
"""

from __future__ import annotations

import hashlib
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

EVENTS = "events.jsonl"
_HEADER = re.compile(rb"// -----// IR Dump (Before|After) .*?( Failed)? \(([\w-]*)[):]")


def _module(lines: Iterator[bytes]) -> list[bytes]:
    found = []
    for line in lines:
        found.append(line)
        if line.startswith(b"}"):
            break
    return found


def main(folder: Path, command: list[str]) -> int:
    with (
        subprocess.Popen(command, stderr=subprocess.PIPE) as compiler,
        (folder / EVENTS).open("w", buffering=1) as events,
    ):
        assert compiler.stderr
        for line in compiler.stderr:
            if not (header := _HEADER.search(line)):
                sys.stderr.buffer.write(line if line.strip() else b"")
                continue
            module, digest = _module(compiler.stderr), hashlib.sha256()
            for part in module:
                # That line names the compiler's version and its flags.
                digest.update(b"" if part.startswith(b"module attributes") else part)
            if not (path := folder / f"{digest.hexdigest()[:16]}.mlir").exists():
                path.write_bytes(b"".join(module))
            print(
                json.dumps(["Failed" if header[2] else header[1].decode(), header[3].decode(), path.name]), file=events
            )
    return compiler.returncode if compiler.returncode >= 0 else 128 - compiler.returncode


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:]))
