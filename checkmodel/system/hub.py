"""Downloading a file from Hugging Face, with its client's telemetry off.

The client runs in a child. It reads its settings once for a whole process, and a user's program may have imported it
already, or may want it later as it was.
"""

from __future__ import annotations

import json
import math
import sys
from pathlib import Path

from checkmodel.system.child import Child, Log
from checkmodel.system.packages import install_hint, package_folder
from checkmodel.values.errors import UsageError

_QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
_DOWNLOAD = """
import sys
request, *sys.path = sys.argv[1:]
import json
try:
    from huggingface_hub import hf_hub_download
    answer = {"path": hf_hub_download(**json.loads(request))}
except Exception as error:  # the hub's errors and its HTTP client's share no base class
    answer = {"error": f"{type(error).__name__}: {error}"}
print("\\n" + json.dumps(answer))
"""


def download(repository: str, name: str, revision: str | None = None, kind: str | None = None) -> Path:
    """The file's place in the hub's cache."""
    if not package_folder("huggingface_hub"):
        raise UsageError(f"a download needs huggingface_hub: {install_hint('hf')}")
    request = json.dumps({"repo_id": repository, "filename": name, "revision": revision, "repo_type": kind})
    child = Child([sys.executable, "-c", _DOWNLOAD, request, *sys.path], interactive=True, variables=_QUIET)
    log, answer = Log(), {"error": "the download ended without an answer"}
    try:
        while (line := child.read_line(log, math.inf)) is not None:
            if line.startswith(b"{"):
                answer = json.loads(line)
    finally:
        child.close()
    if "error" in answer:
        raise UsageError(f"cannot download {name}: {' '.join(answer['error'].split())[:240]}")
    return Path(answer["path"])
