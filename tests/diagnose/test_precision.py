"""Diagnosing a side that computes in a narrower format."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import EXAMPLE, call, floats, parse

from checkmodel import check


@pytest.mark.full
def test_nnpa_gets_a_ranking_and_a_verified_cpu_set():
    words = ("-m", EXAMPLE, "--rtol", 0, "--atol", 0.004)
    done = call(*words, "-a", "--maccel=NNPA", "--diagnose")
    diagnosis = done.json["diagnosis"]
    assert done.code == 1 and (diagnosis["culprits"][0]["kind"], diagnosis["culprits"][0]["flags"]) == (
        "precision-loss",
        ["--maccel=NNPA"],
    )
    assert diagnosis["workaround"] == "--config-file=check-repro/nnpa.json"
    assert len(json.loads(Path("check-repro/nnpa.json").read_text())["nnpa_ops_config"]) == len(
        diagnosis["keep_on_cpu"]
    )
    assert all(0 <= entry["own"] < 0.01 for entry in diagnosis["node_errors"] if entry["operator"] == "Conv")
    again = call(*words, "-a", f"--maccel=NNPA {diagnosis['workaround']}", "--seed", 5)
    assert again.code == 0 and set(diagnosis["keep_on_cpu"]) <= set(again.json["test"]["accelerator"]["nodes_off"])


def test_shape_information_does_not_reach_the_parts():
    flags = "--maccel=NNPA --shapeInformation=0:2x3x32x32"
    errors = check(EXAMPLE, extra=flags, rtol=0, atol=0.004, diagnose=True).diagnosis.node_errors
    assert sum(entry.operator == "Conv" and entry.own is not None for entry in errors) == 6


def test_a_quantised_model_is_ranked_not_reduced():
    weights = {
        "w1": floats(8, 8),
        "w2": floats(8, 8),
        "fine": np.float32(0.002),
        "coarse": np.float32(0.05),
        "zero": np.int8(0),
    }
    plain = "(float[8,8] x) => (float[8,8] y) { a = MatMul(x, w1) y = MatMul(a, w2) }"
    quantised = """(float[8,8] x) => (float[8,8] y) {
        q1 = QuantizeLinear(x, fine, zero) d1 = DequantizeLinear(q1, fine, zero) a = MatMul(d1, w1)
        q2 = QuantizeLinear(a, coarse, zero) d2 = DequantizeLinear(q2, coarse, zero) y = MatMul(d2, w2) }"""
    (culprit,) = check(
        parse(plain, weights=weights), test="-O0", test_model=parse(quantised, weights=weights), diagnose=True
    ).diagnosis.culprits
    assert (culprit.kind, culprit.nodes) == ("precision-loss", ["y", "a"])


@pytest.mark.full
def test_a_pass_that_quantises_a_float_weight_loses_precision_and_is_not_wrong():
    text = """(uint8[1,4,16,16] x) => (uint8[1,4,14,14] y) <float s = {0.01}, float t = {0.01}, uint8 z = {128}> {
        real = DequantizeLinear(x, s, z)  conv = Conv(real, w)  y = QuantizeLinear(conv, t, z) }"""
    inputs = {"x": np.random.RandomState(0).randint(0, 128, (1, 4, 16, 16), np.uint8)}
    result = check(parse(text, weights={"w": floats(4, 4, 3, 3)}), backend="ort", inputs=inputs, diagnose=True)
    (culprit,) = result.diagnosis.culprits
    assert result.outputs[0].max_abs > 1
    assert (culprit.kind, culprit.passes) == ("precision-loss", ["WeightBiasQuantization"])


@pytest.mark.full
def test_an_output_that_is_quantised_although_the_model_does_not_ask_for_it_is_wrong():
    text = """(float[1,4,4,4] x) => (float[1,4,4,4] y, float[1,4,4,4] same) <float s = {0.05}, int8 z = {0}> {
        same = Identity(x)  moved = Transpose <perm = [0, 2, 3, 1]> (same)
        whole = QuantizeLinear(moved, s, z)  y = DequantizeLinear(whole, s, z) }"""
    result = check(parse(text), backend="ort", inputs={"x": floats(1, 4, 4, 4)}, atol="auto", diagnose=True)
    assert [culprit.kind for culprit in result.diagnosis.culprits] == ["wrong-code"]
