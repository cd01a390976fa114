"""A large output's memory is used again once it is freed."""

import resource

import pytest
import torch
from processes import run_python

from torch_ginar import ops
from torch_ginar._native import native

ROWS = 2**17  # of 128 float32: 64 MB, which malloc would map afresh each time


def test_a_repeated_call_faults_no_pages_in():
    x = torch.zeros(ROWS, 128)
    address = ops.local_softmax(x).data_ptr()
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    y = ops.local_softmax(x)
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before < 16
    assert y.data_ptr() == address
    assert ops.local_softmax(x).data_ptr() != address
    assert (y == 1 / 128).all()


def test_such_a_tensor_is_an_ordinary_one():
    y = ops.local_softmax(torch.zeros(ROWS // 8, 128))
    assert y.data_ptr() % 64 == 0
    assert y.resize_(ROWS // 4, 128)[0, 0] == 1 / 128
    assert y.share_memory_()[0, 0] == 1 / 128
    with torch.profiler.profile(profile_memory=True) as profile:
        ops.local_softmax(y)
    assert max(event.cpu_memory_usage for event in profile.events()) == y.nbytes


def test_changing_sizes_keep_no_more_than_the_largest():
    source = f"""
import torch, torch_ginar
from torch_ginar.bench.measure import kilobytes
x = torch.zeros({ROWS}, 128)
before = kilobytes("/proc/self/status", "VmRSS")
for rows in range({ROWS}, {ROWS // 2}, -4000):
    torch_ginar.ops.local_softmax(x[:rows])
print(kilobytes("/proc/self/status", "VmHWM") - before)
"""
    assert int(run_python(source)) < 1.3 * ROWS * 128 * 4 / 1024


def test_an_impossible_size_raises_and_leaves_it_working():
    with pytest.raises(RuntimeError, match="not enough memory"):
        ops.local_softmax(torch.zeros(1).expand(2**25, 2**25))
    native.free_kept_blocks()
    assert ops.local_softmax(torch.zeros(ROWS, 128))[-1, -1] == 1 / 128
