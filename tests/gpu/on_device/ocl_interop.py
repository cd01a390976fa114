"""Buffers that pyopencl and we share, in a context of pyopencl's."""

import gc
import re

import numpy as np
import pyopencl as cl
import pytest
import torch
from tools import ROOT

import torch_ginar
from torch_ginar import opencl, ops

PLACE = [each for platform in cl.get_platforms() for each in platform.get_devices()][
    opencl.current_device().index
]
CONTEXT = cl.Context([PLACE])
QUEUE = cl.CommandQueue(CONTEXT)
opencl.use_queue(QUEUE)
DEVICE = opencl.device()
SQUARE = """
__kernel void square(__global const float* x, __global float* y) {
  y[get_global_id(0)] = 9 * x[get_global_id(0)] * x[get_global_id(0)];
}
"""


def new_buffer(size, flags=cl.mem_flags.READ_WRITE, context=CONTEXT):
    return cl.Buffer(context, flags, size)


def test_a_users_kernel_runs_between_two_of_our_operators():
    assert (opencl.context(), opencl.queue()) == (CONTEXT.int_ptr, QUEUE.int_ptr)
    square = cl.Program(CONTEXT, SQUARE).build().square
    x = torch.randn(50, 7)
    sent, theirs = x.to(DEVICE), new_buffer(x.nbytes)

    def through_both():
        shares = ops.local_softmax(sent)
        square(QUEUE, (x.numel(),), None, cl.Buffer.from_int_ptr(opencl.buffer_of(shares)), theirs)
        return ops.local_softmax(opencl.from_buffer(theirs, x.shape))

    torch.testing.assert_close(through_both().cpu(), (9 * x.softmax(-1) ** 2).softmax(-1))
    with opencl.timed() as timings:
        through_both()
    assert (timings.bytes, timings.waits) == (0, 0)


def test_the_manuals_examples_run():
    names = {"torch": torch, "torch_ginar": torch_ginar}
    for code in re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/opencl.md").read_text()):
        exec(code, names)
    assert names["shares"].sum().item() == pytest.approx(10)


def test_a_tensor_holds_its_own_reference_and_writes_in_place():
    theirs = new_buffer(40)
    tensor = opencl.from_buffer(theirs, (2, 4), torch.int32)
    assert opencl.buffer_of(tensor[1]) == theirs.int_ptr
    tensor.zero_()[1].fill_(7)
    cl.enqueue_copy(QUEUE, found := np.empty(8, np.int32), theirs)
    assert found.tolist() == [0] * 4 + [7] * 4
    QUEUE.finish()
    references = theirs.reference_count
    another = opencl.from_buffer(theirs.int_ptr, [10], torch.int32)
    assert theirs.reference_count == references + 1
    del another
    gc.collect()
    assert theirs.reference_count == references
    theirs.release()
    assert tensor.sum() == 28


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: opencl.from_buffer(new_buffer(8), [3]), "needs 12 bytes"),
        (lambda: opencl.from_buffer(new_buffer(8), [-1]), "negative"),
        (lambda: opencl.from_buffer(new_buffer(8, cl.mem_flags.READ_ONLY), [2]), "READ_WRITE"),
        (lambda: opencl.from_buffer(new_buffer(8, context=cl.Context([PLACE])), [2]), "context"),
        (lambda: opencl.from_buffer(0, [2]), "null"),
        (lambda: opencl.from_buffer("mine", [2]), "buffer must be"),
        (lambda: opencl.from_buffer(new_buffer(8), [2]).resize_(9), "cannot be resized"),
        (lambda: opencl.buffer_of(torch.ones(2)), "tensor must be on the OpenCL device"),
        (lambda: opencl.use_queue(cl.CommandQueue(CONTEXT)), "already open"),
        (lambda: opencl.use_queue(cl.CommandQueue(CONTEXT, properties=1)), "in order"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((RuntimeError, ValueError, TypeError), match=message):
        call()
