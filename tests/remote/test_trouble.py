"""Whatever goes wrong with another machine is an error that names it, and leaves nothing there."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from bugs import model_with
from far_host import new_key
from helpers import ADD, COMMAND, ENDLESS, call, cases, marked_processes, parse, save, script, suite, wait_until

from checkmodel import Session, UsageError, check
from checkmodel.execution.remote import channels
from checkmodel.system import host
from checkmodel.system.background import Background

pytestmark = pytest.mark.full

THERE = ("--backend", "ort", "--test-host", "far", "--trials", 1)
HANGS = ("--test-host", "far", "--ref-backend", "ort", "-t", "--standin-compile=hang", "--trials", 1)


def wait_for_the_hang(far):
    wait_until(lambda: any(far.scratch.rglob("hanging")))


def patch_agent(far, file, text):
    """Makes the far machine's copy of checkmodel misbehave, as one that was tampered with might."""
    assert call("-m", save(ADD), *THERE).code == 0
    (path,) = far.cache.glob(f"code/*/checkmodel/execution/remote/{file}")
    path.write_text(path.read_text() + text)


def test_an_unknown_or_changed_host_key_and_a_refused_key_are_errors_without_a_prompt(far):
    known, model = far.folder / "known_hosts", save(ADD)
    right = known.read_text()
    for wrong in ("", f"{right.split()[0]} {new_key('another')}"):
        known.write_text(wrong)
        call("-m", model, *THERE).refuses("far", "Host key verification failed")
        assert known.read_text() == wrong
    known.write_text(right)
    (far.folder / "authorized_keys").write_text("")
    call("-m", model, *THERE).refuses("far", "Permission denied", "ssh-agent")
    assert far.logins == 0


def test_a_host_that_is_down_is_tried_only_a_few_times_and_the_other_cases_run(far, monkeypatch):
    far.stop()
    monkeypatch.setenv("CHECKMODEL_SSH", f"echo >> tries; {far.ssh}")
    call("-m", save(ADD), *THERE).refuses("far", "Connection refused")
    assert len(Path("tries").read_text()) == 1
    call("hunt", "--backend", "ort", "--test-host", "far").refuses("far", "Connection refused")
    Path("tries").unlink()
    listed = ", ".join(f"{{model: model.onnx, test-host: far, seed: {seed}}}" for seed in range(8))
    assert suite(f"defaults: {{backend: ort, xfail: no}}\ncases: [{listed}, model.onnx]").code == 1
    assert [case["status"] for case in cases().values()] == ["error"] * 8 + ["pass"]
    assert len(Path("tries").read_text()) == 3


@pytest.mark.parametrize("name", ["-oProxyCommand=touch pwned", "far; touch pwned", "$(touch pwned)", "far\n", ""])
def test_a_host_is_only_a_name(name, monkeypatch):
    monkeypatch.setenv("CHECKMODEL_SSH", "touch pwned; false")
    call("-m", save(ADD), "--test-host", name).refuses("--test-host")
    assert not Path("pwned").exists()


def test_flags_and_paths_reach_the_other_machine_as_text(far_with_standin, standin):
    trap = f"$(touch {Path('pwned').absolute()})`touch {Path('pwned').absolute()}`"
    model = save(ADD, "it's; $(a) `model`.onnx")
    assert check(model, test=[f"--standin-text={trap}"], test_host="far", trials=1).passed
    assert trap in (standin / "calls.log").read_text()
    call("-m", model, *THERE, "--host-python", trap).refuses("far", "--host-python")
    assert not Path("pwned").exists()


def test_what_the_machine_lacks_is_named_and_a_talkative_login_does_no_harm(far):
    model = save(ADD)
    (far.home / ".bashrc").write_text("echo 'Welcome {'; printf 'no newline'; echo warning >&2")
    assert call("-m", model, *THERE).code == 0
    without = script("python", f'exec {far.python} -S "$@"')
    call("-m", model, *THERE, "--host-python", without).refuses("far", "without NumPy")
    call("-m", model, "--test-host", "far", "--test-backend", "iree").refuses("far", "iree")
    far.cache.chmod(0o777)
    call("-m", model, *THERE).refuses("far", far.cache)


def test_the_users_forwardings_open_no_port(far):
    with (far.folder / "ssh_config").open("a") as config:  # ssh would end, since it cannot listen there
        config.write(f"LocalForward {Path('none/socket').absolute()} 127.0.0.1:1\nExitOnForwardFailure yes\n")
        config.write("RequestTTY force\nRemoteCommand sleep 600\n")
    assert call("-m", save(ADD), *THERE).code == 0


def test_a_lost_connection_is_no_failure_of_the_compiler_and_the_suite_goes_on(far_with_standin):
    far, model = far_with_standin, save(ADD)
    Background(lambda: (wait_for_the_hang(far), far.signal_connections()))
    listed = f"[{{model: {model}, test: --standin-compile=hang, xfail: it hangs}}, {model}]"
    known = {"suite": {host.arch(): {"model.onnx": {"outcome": "mismatch"}}}}  # which must not have it tried again
    Path("known.json").write_text(json.dumps({"format": 1, "suites": known}))
    text = f"defaults: {{test-host: far, trials: 1}}\ncases: {listed}"
    assert suite(text, "-j", 1, "--known", "known.json").code == 1
    lost, after = cases().values()
    assert (lost["status"], lost["outcome"], lost["failure"], after["status"]) == ("error", "failed", None, "pass")
    assert lost["message"].startswith("far: the connection was lost") and far.logins == 2
    wait_until(far.is_clean)


def test_both_ends_give_up_on_a_connection_that_falls_silent(far_with_standin, monkeypatch):
    far = far_with_standin
    patch_agent(far, "channels.py", "SILENCE_SECONDS = 6")
    monkeypatch.setattr(channels, "SILENCE_SECONDS", 6)
    Background(lambda: (wait_for_the_hang(far), far.signal_connections(signal.SIGSTOP)))
    call("-m", save(ADD), *HANGS).refuses("far", "has not answered for 6 s")
    wait_until(far.is_clean)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_is_left_there_however_checkmodel_ends(far_with_standin, number):
    far = far_with_standin
    with subprocess.Popen([*COMMAND, "-m", save(ADD), *map(str, HANGS)], stderr=subprocess.PIPE) as process:
        wait_for_the_hang(far)
        assert marked_processes(far.marker)
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    wait_until(far.is_clean)


def test_a_hang_there_is_the_sides_failure_and_a_session_outlives_a_lost_connection(far):
    result = check(parse(ENDLESS), golden=lambda x: x, backend="ort", test_host="far", timeout=2, trials=1)
    assert (result.status, result.failure.symptom) == ("test-failed", "timeout")
    with Session(parse(ADD), backend="ort", test_host="far") as session:
        far.signal_connections()
        wait_until(far.is_clean)
        assert session.check().passed


def test_a_connection_lost_in_a_diagnosis_blames_nothing_and_ends_a_hunt(far):
    dying = "\nimport os\nServedBuild.question = lambda *_: os._exit(1)\n"
    patch_agent(far, "served_build.py", dying)
    result = check(model_with("double-qdq"), backend="ort", test_host="far", diagnose=True)
    assert result.status == "mismatch" and not any(culprit.passes for culprit in result.diagnosis.culprits)
    assert any("far: the connection was lost" in note for note in result.diagnosis.notes)
    hunt = call("hunt", "--backend", "ort", "--test-host", "far", "--ops", "Clip", "--models", 400, "-j", 1)
    assert hunt.code == 2 and "far: the connection was lost" in hunt.err and not cases()


def test_a_full_disk_there_is_an_error_wherever_it_strikes(far_with_standin):
    far = far_with_standin
    assert call("-m", save(ADD), *THERE).code == 0
    cramped = ("--host-python", script("python", f'ulimit -f 8; exec {far.python} "$@"'))
    grows = save("(float[1] x) => (float[90000] y) <int64[1] size = {90000}> { y = Expand(x, size) }", "grows.onnx")
    wide = save("(float[90000] x) => (float[90000] y) { y = Neg(x) }", "wide.onnx")
    large = save(ADD.replace("{ y", "{ " + "".join(f"a{n} = Neg(x) " for n in range(900)) + "y"), "large.onnx")
    for model in (large, wide, grows):
        call("-m", model, *THERE, *cramped).refuses("far", "File too large")
    call("-m", "model.onnx", "--test-host", "far", "--trials", 1, *cramped).refuses("far", "File")
    assert far.is_clean()


def test_what_comes_back_is_written_only_in_the_runs_own_folders_and_reads_nothing_here(far):
    Path("secret").write_text("not for that machine")
    outside = Path("outside").absolute()
    answers = [
        {"../../outside": "file"},
        {str(outside): "file"},
        {"run.sh": "file", "copy": str(Path("secret").absolute())},
    ]
    patch_agent(
        far,
        "served_build.py",
        """
import json
def _standalone(self, job):
    names = json.loads(Path.home().joinpath("answer").read_text())
    return [], {name: Attached(Path(__file__)) if own == "file" else own for name, own in names.items()}
ServedBuild._standalone = _standalone
""",
    )
    model = parse(ADD)
    for answer in answers:
        (far.home / "answer").write_text(str(answer).replace("'", '"'))
        result = check(
            model,
            test_model=parse(ADD.replace("Add", "Sub")),
            backend="ort",
            test_host="far",
            trials=1,
            reproducer="repro",
        )
        assert result.status == "mismatch" and not outside.exists()
    assert list(Path("repro").iterdir()) == [Path("repro/1")] and not Path("repro/1/copy").exists()
    assert "ServedBuild" not in Path("repro/1/run.sh").read_text()


@pytest.mark.parametrize(
    "answer",
    [
        'self.ask("fetch", "/etc/hostname", 0, "")',
        'self._line.channel.write(bytes([2]) + bytes(7) + b"{}") or self.ask("x")',
        'self._line.send("ask", "system", "touch pwned") or self.ask("x")',
    ],
)
def test_a_machine_that_talks_nonsense_is_an_error(far, answer):
    patch_agent(far, "agent.py", f"\n_Calls.facts = lambda self, _: {answer}\n")
    with pytest.raises(UsageError, match="far: its answer makes no sense"):
        check("model.onnx", backend="ort", test_host="far")
