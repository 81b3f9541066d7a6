import gc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from phenomolt import _core
from phenomolt.inference import logdensity_fn
from phenomolt.inference.bridge import TARGET, log_density_by_handle, register_target

COUNTS = np.array([2.0, 3.0])


@pytest.mark.parametrize("is_wide", [False, True])
def test_works_under_jit_grad_and_nested_vmap(shapes, is_wide):
    function = logdensity_fn(shapes.log_gamma(COUNTS))
    positions = np.random.default_rng(0).normal(size=(3, 4, 2))
    with jax.enable_x64(is_wide):
        values, gradients = jax.jit(jax.vmap(jax.vmap(jax.value_and_grad(function))))(positions)
    tolerance = 1e-12 if is_wide else 1e-5
    assert values.dtype == (np.float64 if is_wide else np.float32)
    expected = positions @ COUNTS - np.exp(positions).sum(axis=-1)
    assert np.asarray(values) == pytest.approx(expected, abs=tolerance)
    assert np.asarray(gradients) == pytest.approx(COUNTS - np.exp(positions), abs=tolerance)


def test_takes_lists_and_names_a_wrong_shape(shapes):
    function = logdensity_fn(shapes.log_gamma(COUNTS))
    assert function([0, 0]) == -2
    assert function([np.nan, 0]) == -np.inf
    with pytest.raises(ValueError, match="2 coordinates"):
        function(jnp.zeros(3))


def test_the_function_keeps_its_density_alive(shapes):
    function = jax.jit(logdensity_fn(shapes.log_gamma(COUNTS)))
    for _ in range(20):
        logdensity_fn(shapes.log_gamma([1]))
    gc.collect()
    assert function(jnp.zeros(2)) == -2


def test_the_handler_reports_misuse_and_failures_as_errors(shapes):
    def call(words, position):
        return np.asarray(log_density_by_handle()(words, position))

    handle = _core.Handle(shapes.log_gamma(COUNTS))
    words = handle.words
    assert call(words, jnp.zeros(2)) == -2
    errors = (jax.errors.JaxRuntimeError, ValueError)
    with pytest.raises(errors, match="number of coordinates"):
        call(words, jnp.zeros(3))
    with pytest.raises(errors, match="element type"):
        call(words, jnp.zeros(2, dtype=int))
    del handle
    with pytest.raises(errors, match="no longer exists"):
        call(words, jnp.zeros(2))
    broken = _core.Handle(shapes.of(2, lambda x: 1 / 0))
    with pytest.raises(errors, match="the density failed"):
        call(broken.words, jnp.zeros(2))
    with pytest.raises(ZeroDivisionError):
        broken.raise_failure()


@pytest.mark.parametrize("is_wide", [False, True])
def test_the_handler_refuses_to_write_gradients_over_positions(shapes, is_wide):
    register_target()
    handle = _core.Handle(shapes.log_gamma(COUNTS))
    with jax.enable_x64(is_wide):
        position = jnp.zeros(2)
        results = [jax.ShapeDtypeStruct(shape, position.dtype) for shape in [(), (2,)]]
        call = jax.ffi.ffi_call(TARGET, results, input_output_aliases={1: 1})
        with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match="share memory"):
            np.asarray(call(handle.words, position)[0])
