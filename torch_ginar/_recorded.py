"""The backend under which the running part of a backward pass was recorded.

Activation checkpointing repeats a forward pass during the backward one: after the `use_backend`
block may have ended, and on CUDA in another thread. So each switch of backend is noted with its
position among autograd's nodes, and the repeat looks up the node that asked for it.
"""

from collections import deque

import torch

from ._native import native

# (thread, first node, backend). A backward pass seldom reaches back more than a few switches.
_switches: deque[tuple[int, int, str]] = deque(maxlen=4096)


def note_switch(name: str) -> None:
    # A block inside a checkpointed function opens again in the repeat, around its own part alone.
    hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
    if hooks is None or getattr(hooks[0], "__module__", None) != "torch.utils.checkpoint":
        thread, first = native.next_autograd_position()
        _switches.append((thread, first, name))


def __getattr__(attribute: str) -> str | None:
    """`backend`: None outside a backward pass, and for a node recorded outside any block.

    It is an attribute so that torch.compile guards on its value and does not trace this function.
    """
    if attribute != "backend":
        raise AttributeError(f"module {__name__!r} has no attribute {attribute!r}")
    if running := native.running_autograd_position():
        for thread, first, name in reversed(_switches.copy()):  # other threads may append
            if thread == running[0] and first <= running[1]:
                return None if name == "auto" else name
    return None
