// Every kernel's parameters, for the kernels and for the plans that launch them.

#include "kernels/gpu/core/signatures.inc"
#include "kernels/gpu/edges/signatures.inc"
#include "kernels/gpu/forecast/signatures.inc"
#include "kernels/gpu/ginar/signatures.inc"
#include "kernels/gpu/ops/signatures.inc"
#include "kernels/gpu/scnn/signatures.inc"
