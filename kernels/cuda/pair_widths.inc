// The pair kernels at each width. Wider tiles of float64 would not fit into shared memory.
namespace width16 {
#define WIDTH 16
#include "kernels/cuda/pair_kernels.inc"
}  // namespace width16
#if GINAR_TYPE != 1
namespace width32 {
#define WIDTH 32
#include "kernels/cuda/pair_kernels.inc"
}  // namespace width32
namespace width64 {
#define WIDTH 64
#include "kernels/cuda/pair_kernels.inc"
}  // namespace width64
#endif

std::map<int, Table> tables() {
  std::map<int, Table> by_width{{16, general_kernels()}};
  width16::add_to(by_width[16]);
#if GINAR_TYPE != 1
  width32::add_to(by_width[32]);
  width64::add_to(by_width[64]);
#endif
  return by_width;
}
#undef TENSOR_CORES
