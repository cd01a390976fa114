// What the kernels of this folder take. kernels/gpu/core/parameters.h says how to read it.

// NOLINTBEGIN(readability-identifier-naming): a launch's struct has its kernel's name.
// linear.cl
#define multiply_PARAMETERS                                                                       \
  INPUT(a), INPUT(b), OUTPUT(out), INDEX(a_is_transposed), INDEX(b_is_transposed), INDEX(a_step), \
      INDEX(b_step), INDEX(out_step), INDEX(items), INDEX(rows), INDEX(columns), INDEX(depth),    \
      INDEX(part_depth)
SIGNATURE(multiply)
#define linear_forward_PARAMETERS                                                            \
  INPUT(x), READ(flag_t, mask), INPUT(weight), INPUT(bias), INPUT(addend),                   \
      READ(flag_t, addend_mask), OUTPUT(out), INDEX(rows), INDEX(nodes), INDEX(in_channels), \
      INDEX(channels)
SIGNATURE(linear_forward)
#define linear_backward_PARAMETERS                                                         \
  MAP(first), MAP(second), MAP(third), MAP(fourth), MAP(fifth), MAP(sixth), INPUT(weight), \
      INPUT(addend), READ(flag_t, addend_mask), OUTPUT(grad_x), INDEX(weight_blocks)
SIGNATURE(linear_backward)
#define sum_parts_PARAMETERS                                                              \
  SUM(first), SUM(second), SUM(third), SUM(fourth), SUM(fifth), SUM(sixth), SUM(seventh), \
      SUM(eighth), SUM(ninth), SUM(tenth)
SIGNATURE(sum_parts)

// sort.cl
#define sort_runs_PARAMETERS \
  INPUT(positions), READ(flag_t, mask), WRITE(real, list), INDEX(samples), INDEX(nodes)
SIGNATURE(sort_runs)
#define merge_runs_PARAMETERS                                                       \
  READ(real, runs), WRITE(real, list), INDEX(samples), INDEX(nodes), INDEX(length), \
      INDEX(merged_length)
SIGNATURE(merge_runs)
// NOLINTEND(readability-identifier-naming)
