"""A case with stored data in its static, dynamic and constant form."""

import numpy as np
import pytest
from helpers import call, cases, floats, outcomes, save, save_data, suite

from checkmodel import check

# A stand-in that only reports the sizes of the inputs that it is given.
STANDIN_BACKEND = """
import checkmodel
from checkmodel.backends.ort.backend import OrtBackend

class Picky(OrtBackend):
    name = "picky"

    def compile(self, job):
        inputs = job.model.proto.graph.input
        sizes = [[dim.dim_value for dim in info.type.tensor_type.shape.dim] for info in inputs]
        raise checkmodel.StageFailure(f"inputs {sizes}")
"""
RESHAPE = "(float[2,3] x, int64[2] shape) => (float[3,2] y) { a = Abs(x) y = Reshape(a, shape) }"


@pytest.fixture
def stored():
    save(RESHAPE, "case/model.onnx")
    save_data("case/test_data_set_0", [x := floats(2, 3), np.array([3, 2])], [np.abs(x).reshape(3, 2)])


def test_what_the_compiler_is_given_in_each_form(stored, install_plugin):
    install_plugin("picky", "picky:Picky", STANDIN_BACKEND)
    messages = {
        form: check("case", golden="case/test_data_set_0", backend="picky", form=form).failure.message
        for form in ("static", "dynamic", "constant")
    }
    assert messages == {"static": "inputs [[2, 3], [2]]", "dynamic": "inputs [[0, 0], [2]]", "constant": "inputs []"}


def test_a_list_of_forms_multiplies_a_case_and_each_is_judged_by_the_stored_outputs(stored):
    text = "cases: [{model: case, form: [static, dynamic, constant]}]"
    assert suite(text).code == 0 and [case["form"] for case in cases().values()] == [None, "dynamic", "constant"]
    save_data("case/test_data_set_0", [], [floats(3, 2)])
    assert suite(text).code == 1 and list(outcomes().values()) == ["failed"] * 3


def test_a_form_needs_stored_data(stored):
    call("-m", "case", "--form", "constant").refuses("stored data")
    suite("cases: [{model: case, form: [static, open]}]").refuses("open", "dynamic")
