import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from far_host import SSHD, FarHost, bare_python
from helpers import ROOT, need
from hypothesis import HealthCheck, settings
from warm import WarmWorkers

from checkmodel.backends import cross, registry
from checkmodel.system.files import locked

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
REAL_ONNX_MLIR = os.environ.get("ONNX_MLIR_HOME")

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    """Each test has its own folder and cache, and sees no onnx-mlir unless it asks for one."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHECKMODEL_CACHE_DIR", str(tmp_path / "cache"))
    for name in ("ONNX_MLIR_HOME", "ONNX_MLIR_FLAGS", "CHECKMODEL_BACKEND", "CHECKMODEL_COMPILER_ID", "NO_COLOR"):
        monkeypatch.delenv(name, raising=False)
    folders = [folder for folder in os.environ["PATH"].split(os.pathsep) if not shutil.which("onnx-mlir", path=folder)]
    monkeypatch.setenv("PATH", os.pathsep.join([str(Path(sys.executable).parent), *folders]))


@pytest.fixture(scope="session")
def parked():
    yield (workers := WarmWorkers())
    workers.close()


@pytest.fixture(autouse=True)
def warm_workers(request, parked, monkeypatch):
    if not request.node.get_closest_marker("cold"):
        parked.lend(monkeypatch)


@pytest.fixture
def standin(tmp_path, monkeypatch):
    """ONNX_MLIR_HOME, set to an install of the stand-in for onnx-mlir."""
    need(shutil.which("cc"), "a C compiler")
    home = tmp_path / "standin"
    (home / "bin").mkdir(parents=True)
    (home / "lib").mkdir()
    shutil.copy(ROOT / "tests/standin/runtime.c", home / "lib/libcruntime.c")
    shutil.copy(ROOT / "tests/standin/object.c", home / "lib")
    source = (ROOT / "tests/standin/compiler.py").read_text()
    (home / "bin/onnx-mlir").write_text(f"#!{sys.executable}\n{source}")
    (home / "bin/onnx-mlir").chmod(0o755)
    monkeypatch.setenv("ONNX_MLIR_HOME", str(home))
    monkeypatch.setenv("CHECKMODEL_COMPILER_ID", "the stand-in")  # it is a script, so it would not be cached
    return home


@pytest.fixture
def cross_tools():
    need(all(map(cross.has_tools, ("s390x", "ppc64le"))), "qemu-user and the cross compilers")


@pytest.fixture
def shared_cache(tmp_path_factory, monkeypatch):
    """So that the emulation's guest and runtime are compiled once."""
    monkeypatch.setenv("CHECKMODEL_CACHE_DIR", str(tmp_path_factory.getbasetemp() / "emulation-cache"))


@pytest.fixture
def without_qemu(tmp_path, monkeypatch):
    """PATH, with all that it had but the emulators."""
    (folder := tmp_path / "path").mkdir()
    own, *others = os.environ["PATH"].split(os.pathsep)
    for program in (program for other in others for program in Path(other).glob("*")):
        if not program.name.startswith("qemu-") and not os.path.lexists(folder / program.name):
            (folder / program.name).symlink_to(program)
    monkeypatch.setenv("PATH", os.pathsep.join([own, str(folder)]))


@pytest.fixture
def install_plugin(tmp_path, monkeypatch):
    """Registers a backend for this process and its children, from a module's text and its `module:class`."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site))

    def install(name, target, text):
        module = target.split(":")[0]
        (site / f"{module}.py").write_text(text)
        (info := site / f"{module}-1.dist-info").mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[checkmodel.backends]\n{name} = {target}\n")
        sys.modules.pop(module, None)
        importlib.invalidate_caches()
        registry.find.cache_clear()

    return install


@pytest.fixture
def half_device(install_plugin):
    install_plugin("standin-half", "half_device:HalfDevice", (ROOT / "tests/standin/half_device.py").read_text())


@pytest.fixture
def planted(install_plugin):
    text = (ROOT / "tests/standin/planted.py").read_text()
    install_plugin("standin-planted", "planted:Planted", text)
    install_plugin("standin-slow", "planted_slow:Slow", text)


@pytest.fixture
def real_onnx_mlir(monkeypatch):
    if not REAL_ONNX_MLIR:
        pytest.skip("needs a real onnx-mlir in ONNX_MLIR_HOME; no registry has one")
    monkeypatch.setenv("ONNX_MLIR_HOME", REAL_ONNX_MLIR)


@pytest.fixture(scope="session")
def kept(request):
    """Gives a folder by name that `make` fills once for each checkout."""

    def folder(name, make):
        path = request.config.cache.mkdir(name)
        with locked(path):
            if not (path / "done").exists():
                try:
                    make(path)
                except (subprocess.CalledProcessError, OSError) as error:
                    need(False, f"{name} ({error})")
                (path / "done").touch()
        return path

    return folder


@pytest.fixture(scope="session")
def trained(request):
    """Gives the path of a trained model by name, downloaded once for each checkout."""
    sys.path.insert(0, str(ROOT / "scripts"))
    import get_models

    folder = request.config.cache.mkdir("models")

    def path(name):
        with locked(folder):
            try:
                return get_models.get(name, folder)
            except Exception as error:
                need(False, f"{name} from Hugging Face ({type(error).__name__})")

    return path


@pytest.fixture
def sources(tmp_path):
    """A copy of what the package is built from."""
    copy = tmp_path / "sources"
    shutil.copytree(ROOT / "checkmodel", copy / "checkmodel", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    return copy


@pytest.fixture
def wheel(sources):
    subprocess.run([sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", "dist", sources], check=True)
    return next(Path("dist").absolute().glob("*.whl"))


@pytest.fixture
def on_s390x(kept, standin, monkeypatch):
    need(
        all(map(shutil.which, ("apt-get", "qemu-s390x", "s390x-linux-gnu-gcc"))),
        "apt, qemu-user and the s390x cross compiler",
    )
    python = (
        kept("s390x-python", lambda folder: subprocess.run([ROOT / "scripts/s390x-python", folder], check=True))
        / "python"
    )
    monkeypatch.setenv("STANDIN_CC", "s390x-linux-gnu-gcc")
    return python


@pytest.fixture(scope="session")
def python_with_ort(tmp_path_factory):
    return bare_python(tmp_path_factory.mktemp("python"), "onnxruntime")


@pytest.fixture
def start_host(tmp_path, monkeypatch, python_with_ort):
    """Starts the machine `far`, whose Python has only NumPy and ONNX Runtime."""
    need(SSHD and shutil.which("ssh"), "ssh and sshd")
    started = []

    def start(python=python_with_ort, **variables):
        started.append(host := FarHost(tmp_path / "far", python, **variables))
        monkeypatch.setenv("CHECKMODEL_SSH", host.ssh)
        return host

    yield start
    for host in started:
        host.stop()
