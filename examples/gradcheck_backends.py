"""First and second derivatives of a layer, checked numerically on every backend at hand."""

import torch

import torch_ginar


def main() -> list[str]:
    checked = []
    for backend in torch_ginar.available_backends():
        if backend == "opencl" and not torch_ginar.opencl.current_device().has_float64:
            continue
        device = "cuda" if backend == "cuda" else "cpu"
        layer = torch_ginar.nn.InterpositionAttention(5, 3, device=device, dtype=torch.float64)
        x = torch.randn(2, 5, 3, device=device, dtype=torch.float64, requires_grad=True)
        observed = torch.tensor([True, False, True, True, False], device=device)
        with torch_ginar.use_backend(backend):
            torch.autograd.gradcheck(layer, (x, observed))
            torch.autograd.gradgradcheck(layer, (x, observed))
        print(f"{backend}: ok")
        checked.append(backend)
    return checked


if __name__ == "__main__":
    main()
