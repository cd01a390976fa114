// Parameters that come together. `of` ends each name, so that a kernel can take several such.
#define WINDOW_FIELDS                                                                  \
  INDEX(windows), INDEX(per_series), INDEX(series_size), INDEX(stride), INDEX(period), \
      INDEX(team_bits), INDEX(spacing_bits)
#define SCNN_LAYER_FIELDS                                                                    \
  READ(store_t, x), READ(flag_t, mask), WRITE(real, periodic), WRITE(real, short_term),      \
      READ(real, statistics), INDEX(sums_start), INDEX(batch), INDEX(steps), INDEX(nodes),   \
      INDEX(channels), INDEX(cycle), INDEX(short_period), INDEX(horizon), INDEX(first_kept), \
      INDEX(first_gated), INDEX(node_stride), INDEX(keeps_masked), INDEX(is_centred)
#define SUM_FIELDS(of)                                                                       \
  INPUT(partial##of), OUTPUT(total##of), INDEX(parts##of), INDEX(size##of), INDEX(team##of), \
      INDEX(first_block##of)
#define MAP_FIELDS(of)                                                                           \
  INPUT(x##of), INPUT(grad_out##of), READ(flag_t, mask##of), WRITE(real, weight_parts##of),      \
      WRITE(real, bias_parts##of), INDEX(rows##of), INDEX(in_channels##of), INDEX(channels##of), \
      INDEX(part_rows##of), INDEX(first_block##of)
