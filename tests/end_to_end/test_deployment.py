"""Trained models, quantised or on NNPA, over a folder of samples."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from helpers import floats, run, saved
from onnxruntime import quantization

from checkmodel import check

pytestmark = pytest.mark.full


def winners(model, images):
    session = onnxruntime.InferenceSession(model)
    return np.array([session.run(None, {"image": image})[0].argmax() for image in images])


@pytest.fixture
def images():
    """Coloured blocks of several sizes, since no photographs are at hand."""
    made = [floats(1, 3, size, size, seed=size).repeat(224 // size, 2).repeat(224 // size, 3) for size in (2, 4, 7, 14)]
    made += [-image for image in made]
    Path("images").mkdir()
    for number, image in enumerate(made):
        np.savez(f"images/{number}.npz", image=image)
    return made


def test_top1_of_a_quantised_resnet_and_of_one_on_nnpa_is_a_plain_scripts(trained, images):
    class Reader(quantization.CalibrationDataReader):
        pending = iter(images)

        def get_next(self):
            return next(({"image": image} for image in self.pending), None)

    model = trained("resnet18")
    quantization.quantize_static(model, "int8.onnx", Reader())
    words, expected = ("-m", model, "--backend", "ort", "--inputs", "images"), winners(model, images)
    done = run(*words, "--test-model", "int8.onnx", "--require", "top1>=0.9")
    plain = np.mean(expected == winners("int8.onnx", images))
    assert (done.json["measures"][0]["value"], done.code) == (plain, int(plain < 0.9))

    check(model, backend="ort", ref="--maccel=NNPA", inputs=[np.concatenate(images)], save_ref="nnpa")
    done = run(*words, "-a", "--maccel=NNPA", "--require", "top1>=0.9")
    assert done.json["measures"][0]["value"] == np.mean(expected == saved("output_0", "nnpa").argmax(1))


def test_minilm_quantised_again_with_keep_in_float_meets_the_cosine(trained):
    random, model = np.random.RandomState(0), trained("minilm")
    sentences = [np.array([[101, *random.randint(2000, 9000, 6 + number), 102]]) for number in range(9)]
    samples = [{"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0} for ids in sentences]
    settings = {"backend": "ort", "test_model": "int8.onnx", "inputs": samples, "require": "cosine>=0.985"}
    quantization.quantize_dynamic(model, "int8.onnx")
    result = check(model, diagnose=True, **settings)
    assert result.status == "mismatch" and 1 <= len(result.diagnosis.keep_in_float) <= 12
    quantization.quantize_dynamic(model, "int8.onnx", nodes_to_exclude=result.diagnosis.keep_in_float)
    assert check(model, **settings).passed
