"""BlackJAX transitions on a whitened density, as one program that serves every model of a width.

Everything that differs between fits is an operand: the density's handle, the number of real
coordinates, the step size and the number of draws.
"""

import math
import secrets
from collections.abc import Callable
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
from blackjax.mcmc.integrators import velocity_verlet
from blackjax.mcmc.metrics import gaussian_euclidean
from jax.extend.random import define_prng_impl

from phenomolt.inference.bridge import log_density_by_handle
from phenomolt.inference.transitions import column_count, plan_type, result_type


def _splitmix(state: Any, counter: Any) -> Any:
    """Output number `counter` of SplitMix64 (Steele, Lea and Flood 2014)."""
    bits = state + (counter.astype(jnp.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def _outputs(key: Any, shape: tuple[int, ...]) -> Any:
    counters = jnp.arange(np.prod(shape, dtype=int), dtype=jnp.uint64).reshape(shape)
    return _splitmix(_joined(key), counters)


def _joined(key: Any) -> Any:
    return key[0].astype(jnp.uint64) | (key[1].astype(jnp.uint64) << 32)


def _as_key(bits: Any) -> Any:
    return (bits[..., None] >> np.array([0, 32], dtype=np.uint64)).astype(jnp.uint32)


# JAX's own generator takes several times as long as a small model's gradient.
SPLITMIX = define_prng_impl(
    key_shape=(2,),
    seed=lambda seed: _as_key(seed.astype(jnp.uint64)),
    split=lambda key, shape: _as_key(_outputs(key, shape)),
    fold_in=lambda key, data: _as_key(_splitmix(~_joined(key), jnp.asarray(data))),
    random_bits=lambda key, width, shape: _outputs(key, shape).astype(f"uint{width}"),
    name="splitmix",
)


def _rotating_leapfrog(log_density: Any, kinetic_energy: Any) -> Callable[[Any, Any], Any]:
    """Leapfrog with its drift shortened, so that it is exact on a standard normal.

    A rotation by h is three shears: tan(h/2), sin h and tan(h/2). With step size 2·tan(h/2), those
    are the kick, the drift and the kick. The map is reversible and keeps volume for any density,
    and a nearly normal posterior is crossed in one step.
    """

    def step(state: Any, step_size: Any) -> Any:
        def slowed(momentum: Any) -> Any:
            return kinetic_energy(momentum) / (1 + step_size**2 / 4)

        return velocity_verlet(log_density, slowed)(state, step_size)

    return step


def _transition(algorithm: str, width: int) -> Callable[..., Any]:
    """A function that returns the new state, BlackJAX's account, and the trajectory's ends."""

    def hmc(*arguments: Any) -> Any:
        state, info = blackjax.hmc.build_kernel(_rotating_leapfrog)(*arguments)
        return state, info, [info.proposal]

    def nuts(*arguments: Any) -> Any:
        # XLA keeps a loop on one thread, many times faster, while no array passes 512 bytes.
        doublings = 8 if width <= 8 else 10
        state, info = blackjax.nuts.build_kernel()(*arguments[:-1], doublings)
        return state, info, [info.trajectory_leftmost_state, info.trajectory_rightmost_state]

    return {"hmc": hmc, "nuts": nuts}[algorithm]


def _is_blocked(ends: list[Any], momentum: Any) -> Any:
    """Whether a trajectory coasted into an impossible region, rather than blew up on the way."""
    is_outside = jnp.array([end.logdensity == -jnp.inf for end in ends]).any()
    fastest = jnp.array([jnp.sum(end.momentum**2) for end in ends]).max()
    return is_outside & (fastest < 2 * jnp.sum(momentum**2) + 50)


def _unpack(record: np.dtype[np.void], row: Any) -> dict[str, Any]:
    fields, first = {}, 0
    for name in record.names or ():
        end = first + math.prod(record[name].shape)
        fields[name], first = row[first:end].reshape(record[name].shape), end
    return fields


def _pack(record: np.dtype[np.void], **fields: Any) -> Any:
    return jnp.hstack([fields[name] for name in record.names or ()], dtype=float)


def compile_program(algorithm: str, width: int, capacity: int) -> jax.stages.Compiled:
    """Compile `advance`, which makes up to `capacity` transitions. Needs 64-bit mode."""
    transition = _transition(algorithm, width)
    unit_metric = gaussian_euclidean(jnp.ones(width))
    plan_record, result_record = plan_type(width), result_type(width)

    def advance(words: Any, count: Any, start: Any, plans: Any) -> Any:
        """Follows the first `count` rows of `plans`, and returns a row of results for each."""

        def log_density(position: Any) -> Any:
            return log_density_by_handle()(words, position)

        def move(state: Any, row: Any) -> Any:
            plan = _unpack(plan_record, row)
            metric = unit_metric._replace(sample_momentum=lambda _key, _position: plan["momentum"])
            key = jax.random.key(plan["seed"].astype(jnp.int64), impl=SPLITMIX)
            state, info, ends = transition(
                key, state, log_density, plan["step_size"], metric, plan["steps"].astype(int)
            )
            is_blocked = _is_blocked(ends, plan["momentum"])
            return state, _pack(
                result_record,
                position=state.position,
                gradient=state.logdensity_grad,
                acceptance=info.acceptance_rate,
                divergent=info.is_divergent & ~is_blocked,
                blocked=is_blocked,
                steps=info.num_integration_steps,
            )

        def stay(state: Any, _row: Any) -> Any:
            return state, jnp.zeros(column_count(result_record))

        def draw(index: Any, carried: Any) -> Any:
            state, results = carried
            row = plans[index]
            if algorithm == "nuts":
                # The branch is always taken. It hides the large arrays from XLA's scheduler.
                moves = _unpack(plan_record, row)["step_size"] > 0
                state, result = jax.lax.cond(moves, move, stay, state, row)
            else:
                state, result = move(state, row)
            return state, results.at[index].set(result)

        empty = jnp.zeros((capacity, column_count(result_record)))
        return jax.lax.fori_loop(0, count, draw, (blackjax.hmc.init(start, log_density), empty))[1]

    plans_shape = (capacity, column_count(plan_record))
    operands = [((2,), "uint32"), ((), "int64"), ((width,), float), (plans_shape, float)]
    # An executable that comes from JAX's own cache, if the user has turned that on, is broken once
    # serialised again. A new name always misses it.
    advance.__name__ = f"advance_{secrets.token_hex(8)}"
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        return jax.jit(advance).lower(*(jax.ShapeDtypeStruct(*one) for one in operands)).compile()
