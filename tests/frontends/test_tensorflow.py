"""TensorFlow's functions and SavedModels."""

from pathlib import Path

import jax
import keras
import numpy as np
import pytest
import tensorflow as tf
from jax.experimental import jax2tf

import libnpu
from libnpu import cli


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def random(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def test_call_tf_compiles_with_its_variables_and_its_gradient(npu):
    w, x = tf.Variable(random(8, 4)), random(2, 8)
    loss = jax.jit(jax.value_and_grad(jax2tf.call_tf(lambda x: tf.reduce_sum(tf.tanh(x @ w)))))
    with libnpu.profile() as p:
        value, gradient = loss(jax.device_put(x, npu))
    assert gradient.device == npu and p.report.macs >= 2 * 2 * 8 * 4
    np.testing.assert_allclose(value, np.tanh(x @ w.numpy()).sum(), rtol=1e-5)
    np.testing.assert_allclose(gradient, loss(x)[1], atol=1e-5)


def test_a_function_is_estimated_from_specs_or_from_arrays():
    w = tf.Variable(random(64, 32))

    @tf.function
    def layer(inputs, *, relu):
        y = inputs["x"] @ w
        return tf.nn.relu(y) if relu else y

    givens = tf.TensorSpec((16, 64)), tf.zeros((16, 64)), random(16, 64)
    reports = [libnpu.estimate(layer, {"x": x}, relu=True, target="edge") for x in givens]
    assert {(r.macs, r.cycles) for r in reports} == {(16 * 64 * 32, reports[0].cycles)}
    with pytest.raises(ValueError, match="whole shapes"):
        libnpu.estimate(layer, {"x": tf.TensorSpec((None, 64))}, relu=False)


def test_a_training_step_updates_its_variables_in_place_and_only_in_the_estimate():
    w = tf.Variable(before := random(512, 512))

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.square(x @ w))
        w.assign_sub(0.1 * tape.gradient(loss, w))

    report = libnpu.estimate(step, tf.TensorSpec((8, 512)))
    assert report.macs == 2 * 8 * 512 * 512 and report.hbm_peak_bytes < 1.5 * before.nbytes
    np.testing.assert_array_equal(w, before)


def test_what_xla_cannot_take_is_named():
    with pytest.raises(ValueError, match="unsupported operations"):
        libnpu.estimate(tf.function(tf.strings.as_string), tf.TensorSpec((4,)))


class TwoInputs(tf.Module):
    def __init__(self):
        self.w = tf.Variable(random(4, 3))

    @tf.function(input_signature=[tf.TensorSpec((None, 4)), tf.TensorSpec((None, 3))])
    def __call__(self, x, bias):
        return {"sum": x @ self.w + bias, "bias": 2 * bias}


def test_a_saved_model_takes_its_inputs_by_name(capsys):
    tf.saved_model.save(model := TwoInputs(), "model")
    x, bias = random(5, 4), random(5, 3)
    np.savez("in.npz", x=x, bias=bias)
    assert cli.main(["run", "model", "--inputs", "in.npz", "--outputs", "out.npz"]) == 0
    doubled, total = np.load("out.npz").values()
    np.testing.assert_allclose(total, model(x, bias)["sum"], atol=1e-5)
    np.testing.assert_array_equal(doubled, 2 * bias)

    assert cli.main(["compile", "model/"]) == 0 and Path("model.npu").exists()
    assert "taking the batch of x to be 1" in capsys.readouterr().err
    for arrays, complaint in [
        ({"x": x, "b": bias}, "name the arrays bias, x"),
        ({"x": bias, "bias": bias}, "x has the shape (None, 4), and was given (5, 3)"),
    ]:
        np.savez("in.npz", **arrays)
        assert cli.main(["run", "model", "--inputs", "in.npz"]) == 1
        assert complaint in capsys.readouterr().err


def test_a_damaged_saved_model_is_refused(capsys):
    Path("model").mkdir()
    Path("model/saved_model.pb").write_bytes(b"\x08\x01\x12\xff")
    assert cli.main(["run", "model", "--timing-only"]) == 1
    assert "model: TensorFlow cannot load it" in capsys.readouterr().err


def test_mobilenet_agrees_with_tensorflow():
    keras.utils.set_random_seed(0)
    model = keras.applications.MobileNetV2((96, 96, 3), weights=None, classifier_activation=None)
    # Untrained, its running statistics would let the signal die away.
    for layer in model.layers:
        layer.momentum = 0.0
    model(random(8, 96, 96, 3), training=True)
    model.export("mobilenet", verbose=False)
    np.save("x.npy", x := random(2, 96, 96, 3))
    assert cli.main(["compile", "mobilenet", "--inputs", "x.npy"]) == 0
    assert cli.main(["run", "mobilenet.npu", "--inputs", "x.npy", "--outputs", "y.npy"]) == 0
    expected = model(x).numpy()
    assert np.abs(expected[0] - expected[1]).max() > 0.05
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-3)


def test_tensorflow_is_imported_only_when_it_is_needed(run_script):
    source = """import sys, jax, libnpu, libnpu.cli
libnpu.estimate(jax.numpy.sin, jax.device_put(1.0, jax.devices("npu")[0]))
print("tensorflow" in sys.modules)
"""
    assert run_script(source) == "False\n"
