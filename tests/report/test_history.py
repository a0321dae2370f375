"""`checkmodel report` over several runs. One real result is stored again with other times and endings."""

import json
from pathlib import Path

import pytest
from helpers import ADD, ROOT, call, cases, save

from checkmodel import check
from checkmodel.suite.tasks import in_shard

NAMES = "abcdef"
_REAL = {}


@pytest.fixture(autouse=True)
def real(isolated):
    _REAL.update(_REAL or check(save(ADD), backend="ort", trials=1).to_json())


def run(day, red="", names=NAMES, shard=(1, 1), arch="amd64", minute=0, used=0.01, skipped="", **about):
    """The file of a suite's run. Without a day, it is as a release that wrote no time."""
    started = day and f"2027-03-{day:02}T02:{minute:02}:00.000Z"

    def case(name):
        ending = ("skipped",) * 2 if name in skipped else ("mismatch", "failed") if name in red else ("pass", "passed")
        margins = [{"output": "y", "used": 3.0 if name in red else used, "trial": 0}] if day else []
        label = {"name": name, "row": name, "suite": "nightly", "host_arch": arch, "arch": arch, "outcome": ending[1]}
        label["options"] = about.get("options", "")
        return _REAL | label | {"status": ending[0], "started": started, "margins": margins}

    head = {"suite": "nightly", "host_arch": arch, "shard": shard[0], "shards": shard[1], "selection": names}
    data = {"format": 1, "runs": [head | {"started": started} | about], "problems": []}
    path = Path(f"{len(list(Path().glob('*.run')))}.run")
    path.write_text(json.dumps(data | {"cases": [case(name) for name in names if in_shard(name, *shard)]}))
    return path


def merged(*words):
    """Whatever the order in which they are given."""
    paths, options = [word for word in words if isinstance(word, Path)], [w for w in words if isinstance(w, str)]
    backwards, done = (call("report", *order, *options, "--out", "merged") for order in (paths[::-1], paths))
    assert backwards.code == done.code
    assert ('<header class="good">' in Path("merged/index.html").read_text()) == (done.code == 0)
    return done


def trends(folder="merged"):
    stored = json.loads(Path(folder, "results.json").read_text())["trends"]
    return {own["name"]: [point["margins"][0]["used"] for point in own["points"]] for own in stored}


def test_a_creeping_error_shows_while_it_is_green():
    done = merged(*(run(day, names="a", used=used) for day, used in enumerate([0.1, 0.2, 0.4, 0.8], 1)))
    assert done.code == 0 and trends() == {"a": [0.1, 0.2, 0.4, 0.8]} and len(cases("merged")) == 1
    assert "rising: a on amd64, from 10% of its tolerance at 2027-03-01 02:00 UTC to 80%" in done.out
    (figure,) = Path("merged/checkmodel-figures").iterdir()
    heights = [float(part.split('cy="')[1].split('"')[0]) for part in figure.read_text().split("<circle")[1:]]
    assert len(heights) == 4 and heights == sorted(set(heights), reverse=True)
    assert figure.name in Path("merged/index.html").read_text()


def test_a_steady_error_is_not_called_rising():
    assert "rising" not in merged(run(1, used=0.5), run(2, used=0.6)).out


def test_a_merged_report_carries_its_history_into_the_next():
    days = [run(day, names="a", used=day / 10) for day in (1, 2, 3)]
    merged(*days[:2])
    assert call("report", "merged", days[0], days[2], "--out", "next").code == 0
    assert trends("next") == {"a": [0.1, 0.2, 0.3]}


def test_the_latest_run_decides_and_says_what_it_overrules():
    assert merged(run(1), run(2, red="a")).code == 1
    done = merged(run(1, red="a"), run(2))
    assert done.code == 0 and "earlier failures do not count: a" in done.out


def test_a_failure_stays_until_its_case_has_run_again_or_is_done_away_with():
    done = merged(run(1, red="a"), run(2, names="b", patterns=["b"]))
    assert done.code == 1 and "have not run since with the same compilers: a" in done.out
    assert merged(run(1, red="a"), run(2), run(3, names="b", patterns=["b"])).code == 0
    assert merged(run(1, red="a"), run(2, names="bcdef")).code == merged(run(1, red="a"), run(2, skipped="a")).code == 0


def test_another_suite_of_that_name_or_other_sides_mend_nothing():
    assert merged(run(1, red="a"), run(2, names="fxyz")).code == 1
    assert merged(run(1, red="a", options="--test-host z16"), run(2, options="--test-host power")).code == 1


def test_a_run_with_another_compiler_or_at_the_same_time_mends_nothing():
    def changed(path, **fields):
        stored = json.loads(path.read_text())
        path.write_text(json.dumps(stored | {"cases": [case | fields for case in stored["cases"]]}))
        return path

    for other in ({"compiler": "/opt/other/onnx-mlir"}, {"hidden_flags": ["--disable-simd"]}):
        assert merged(run(1, red="a"), changed(run(2), test=_REAL["test"] | other)).code == 1
        assert len(trends()["a"]) == 2
    assert merged(changed(run(1, red="a"), seconds=600), run(1, minute=5)).code == 1
    assert merged(changed(run(1, red="a"), seconds=600), run(1, minute=15)).code == 0


def test_one_suite_on_several_hosts_merges_and_each_has_its_own_trends():
    first, second = (
        [run(day, names="a", options=f"--test-host {host}") for host in ("z16", "power")] for day in (1, 2)
    )
    assert merged(*first).code == call("report", "merged", *second, "--out", "next").code == 0
    stored = json.loads(Path("next/results.json").read_text())
    assert [len(own["points"]) for own in stored["trends"]] == [2, 2] and len(stored["cases"]) == 2
    assert call("report", "next", run(3, names="a", red="a", options="--test-host z16"), "--out", "last").code == 1


def test_an_older_green_run_fills_no_gap_in_the_latest():
    halves = [[run(day, shard=(index, 2), minute=index) for index in (1, 2)] for day in (1, 2)]
    assert merged(*halves[0], *halves[1]).code == 0 and sorted(cases("merged")) == sorted(trends()) == list(NAMES)
    assert merged(halves[0][0], *halves[1]).code == 0
    for index in (0, 1):
        done = merged(*halves[0], halves[1][index])
        assert done.code == 1 and f"shard {2 - index}/2 is missing" in done.out
    assert "did not finish" in merged(run(1), run(2, names="a", not_run=["b"])).out
    assert "repeated" in merged(run(1), run(2), run(2)).out


def test_a_command_that_gave_no_results_counts_only_if_it_is_the_latest():
    stopped = run(2, names="", suite="ci/nightly.yaml", stopped="no compiler")
    assert (merged(run(1), stopped).code, merged(run(1), stopped, run(3)).code) == (1, 0)


def test_an_architecture_that_has_stopped_running_is_not_present():
    first = [run(1), run(1, arch="s390x", minute=1)]
    assert merged(*first, run(2), run(2, arch="s390x", minute=1), "--require-arch", "amd64,s390x").code == 0
    for later in (run(2), run(1, minute=30)):
        done = merged(*first, later, "--require-arch", "amd64,s390x")
        assert done.code == 1 and "no result from s390x" in done.out and "s390x has not run since" in done.out
    assert merged(run(1), run(1, arch="s390x", red="a"), run(2)).code == 1


def test_results_without_a_time_merge_and_their_failures_count():
    assert merged(run(None), run(1), run(2)).code == 0 and len(trends()["a"]) == 2
    assert merged(run(None), run(1, red="a")).code == merged(run(None, red="a"), run(1)).code == 1
    assert merged(run(None, shard=(1, 2)), run(1, shard=(2, 2))).code == 0
    assert "repeated" in merged(run(None), run(None)).out
    assert merged(ROOT / "tests/released/715b9b2/results.json", run(1), run(2)).code == 0


def test_checks_on_their_own_are_drawn_and_each_counts():
    paths = [Path(name) for name in ("first.json", "second.json")]
    for day, (path, status) in enumerate(zip(paths, ("mismatch", "pass"), strict=True), 1):
        path.write_text(json.dumps(_REAL | {"status": status, "started": f"2027-03-0{day}T02:00:00Z"}))
    assert merged(*paths).code == 1 and [len(points) for points in trends().values()] == [2]


def test_a_check_merges_with_a_hunt():
    Path("check.json").write_text(json.dumps(_REAL))
    done = merged(Path("check.json"), ROOT / "tests/released/715b9b2/hunt-results.json", "--markdown", "r.md")
    assert done.code == 0 and len(cases("merged")) == 5


def test_two_real_runs_of_a_suite():
    Path("suite.yaml").write_text("cases: [{model: model.onnx, backend: ort, trials: 1}]")
    save(ADD)
    assert [call("suite", "suite.yaml", "--out", out, "--backend", "ort").code for out in ("one", "two")] == [0, 0]
    assert merged(Path("one"), Path("two")).code == 0 and trends() == {"model.onnx": [0, 0]}
