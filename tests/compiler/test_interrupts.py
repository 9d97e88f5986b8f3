"""Ctrl-C stops a kernel that would otherwise never end."""

import jax
import pytest
from support import as_users_run

SCRIPT = """
import asyncio, os, signal, threading
import jax, jax.numpy as jnp
from jaxopts.compiler.primitive import compiled

def halvings(x):
    return jax.lax.while_loop(lambda c: c[0] > 1, lambda c: (c[0] / 2, c[1] + 1), (x, 0))[1]

def turns(count):
    return jax.lax.fori_loop(0, count, lambda _, x: jnp.sqrt(x + 2), 0.0)

batch = jax.jit(jax.vmap(lambda x: compiled(halvings, x)))
long = jax.jit(lambda count: compiled(turns, count))
batch(jnp.ones(40))
prompt = asyncio.new_event_loop()  # like IPython's, it takes the signals and then drops them
prompt.add_signal_handler(signal.SIGWINCH, print)
prompt.close()
long(1)
signal.alarm(60)
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    endless = batch(jnp.full(40, jnp.inf)).block_until_ready()
except KeyboardInterrupt:
    print(batch(jnp.full(40, 8.0))[-1])

heard = []
signal.signal(signal.SIGINT, lambda *_: heard.append(1))
threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
print(long(10**8), len(heard))
"""


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU's launch runs to its end")
def test_the_next_call_works_and_a_program_with_its_own_handler_keeps_its_results():
    assert as_users_run("-c", SCRIPT).split() == ["3", "2.0", "1"]
