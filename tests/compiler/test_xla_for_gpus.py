"""XLA's own GPU compiler accepts the launch. It needs no GPU, only `scripts/setup-xla`."""

import re
import sys
from pathlib import Path

import emulator
import jax
import pytest
from support import as_users_run

PLUGINS = [*Path(sys.prefix).glob(f"xla-{jax.__version__}/jax_plugins/*/xla_cuda_plugin.so")]

pytestmark = pytest.mark.skipif(not PLUGINS, reason="scripts/setup-xla has not been run")

SCRIPT = '''
import os, sys
os.environ["XLA_FLAGS"] = "--xla_gpu_autotune_level=0 --xla_gpu_cuda_data_dir={} --xla_dump_to={}"
import jax, jaxopts as jo
from jax._src import xla_bridge
from jax.experimental import topologies

H100 = """platform_name: "CUDA" gpu_device_info {{
  cuda_compute_capability {{ major: 9 }} core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
  threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  shared_memory_per_block: 49152 shared_memory_per_core: 233472 l2_cache_size: 52428800
  shared_memory_per_block_optin: 232448 memory_bandwidth: 3352000000000
  device_memory_size: 85000000000 }}"""
xla_bridge.register_plugin("cuda", library_path="{}")
topology = topologies.get_topology_desc(platform="cuda", target_config=H100, topology="1x1x1")
world = jo.domains.four_rooms()

def curve(key):
    options = jo.discovery.small_world(key, world)
    return jo.learn(key, world.sample_task(key), jo.agents.MacroQ(), options, steps=40_000).curve

on_gpu = jax.NamedSharding(jax.sharding.Mesh(topology.devices, ["gpu"]), jax.P())
keys = jax.ShapeDtypeStruct((10**6 + 1,), jax.random.key(0).dtype, sharding=on_gpu)
print(jax.jit(jax.vmap(curve)).lower(keys).compile().memory_analysis().temp_size_in_bytes)
'''


def test_a_million_runs_become_one_launch_and_fit_an_h100(tmp_path):
    memory = int(as_users_run("-c", SCRIPT.format(emulator.toolkit(), tmp_path, *PLUGINS)))
    (schedule,) = (path.read_text() for path in tmp_path.glob("*curve.thunk_sequence.txt"))
    assert "kWhile" not in schedule
    launches = re.findall(r"jaxopts_\w{16}.*?(\d+), 1, 1\D+64, 1, 1", schedule)
    assert launches[-1] == "15626" and memory < 10**10
