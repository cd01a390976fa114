// The thirteen parts of an SCNN layer, worked out wherever they are needed from x and the moments.
// docs/kernels.md has the derivation.
//
// A *series* is one variable of one sample. The steps of the future follow those of the history.
// Only the steps from `first_kept` on are normalised further than the season, and only those from
// `first_gated` on have gates; a layer that returns its history has both at 0.

// kernels/scnn_parts.h has this order.
ENUM {
  kInput,
  kLongY,
  kSeasonalY,
  kShortY,
  kSpatialY,
  kShortMean,
  kShortStd,
  kSpatialMean,
  kSpatialStd,
  kLongMean,
  kLongStd,
  kSeasonalMean,
  kSeasonalStd,
  kParts,
  kVaryingParts = kLongMean,
  kExtrapolatedParts = kVaryingParts - 1
};

// The planes of `periodic`, each [series, C]: these three, then a mean and a deviation per phase.
ENUM {
  kLongPivotPlane,
  kLongOffsetPlane,
  kLongStdPlane,
  kFirstPhasePlane
};

typedef struct {
  GLOBAL const store_t* x;
  GLOBAL const flag_t* mask;
  GLOBAL const real* periodic;
  GLOBAL const real* short_term;  // [kept step, mean and deviation, series, C]
  GLOBAL const real* sums;        // the graph's products: see spatial_column
  index_t batch, steps, nodes, channels, cycle, short_period, horizon, first_kept, first_gated;
  index_t node_stride;  // of `sums`, and of all else that meets the graph
  bool keeps_masked;
  bool is_centred;  // `sums` has means and variances for the powers 1 and 2
} Layer;

#define THIS_LAYER          \
  {x,                       \
   mask,                    \
   periodic,                \
   short_term,              \
   statistics + sums_start, \
   batch,                   \
   steps,                   \
   nodes,                   \
   channels,                \
   cycle,                   \
   short_period,            \
   horizon,                 \
   first_kept,              \
   first_gated,             \
   node_stride,             \
   keeps_masked != 0,       \
   is_centred != 0}

DEVICE index_t phase_of(Layer layer, index_t step) {
  return (unsigned)(step + layer.cycle) % (unsigned)layer.cycle;
}

DEVICE index_t all_series(Layer layer) { return layer.batch * layer.nodes; }
DEVICE index_t plane_size(Layer layer) { return all_series(layer) * layer.channels; }

// One channel of one series.
typedef struct {
  index_t sample, node, channel;
  index_t at;  // in a plane
} Channel;

DEVICE void locate_channel(Channel* me, Layer layer, index_t series, index_t channel) {
  me->sample = quotient(series, layer.nodes);
  me->node = series - me->sample * layer.nodes;
  me->channel = channel;
  me->at = series * layer.channels + channel;
}

// For item `number` of several planes. Returns which plane.
DEVICE index_t locate_item(Channel* me, Layer layer, index_t number) {
  const index_t plane = quotient(number, plane_size(layer));
  const index_t at = number - plane * plane_size(layer);
  const index_t series = quotient(at, layer.channels);
  locate_channel(me, layer, series, at - series * layer.channels);
  return plane;
}

// In a tensor [B, length, N, C]
DEVICE index_t row_at(Layer layer, Channel me, index_t step, index_t length) {
  return (me.sample * length + step) * layer.nodes + me.node;
}

DEVICE index_t entry_of_x(Layer layer, Channel me, index_t step) {
  return row_at(layer, me, step, layer.steps) * layer.channels + me.channel;
}

DEVICE bool is_seen(Layer layer, Channel me, index_t step) {
  return is_observed(layer.mask, row_at(layer, me, step, layer.steps));
}

DEVICE real x_at(Layer layer, Channel me, index_t step) {
  return load(layer.x, entry_of_x(layer, me, step));
}

DEVICE real periodic_at(Layer layer, Channel me, index_t plane) {
  return layer.periodic[plane * plane_size(layer) + me.at];
}

DEVICE real seasonal_mean(Layer layer, Channel me, index_t phase) {
  return periodic_at(layer, me, kFirstPhasePlane + 2 * phase);
}

DEVICE real seasonal_std(Layer layer, Channel me, index_t phase) {
  return periodic_at(layer, me, kFirstPhasePlane + 2 * phase + 1);
}

// These two are for a step that is seen.
DEVICE real long_residual(Layer layer, Channel me, real value) {
  return quick_quotient(
      value - periodic_at(layer, me, kLongPivotPlane) - periodic_at(layer, me, kLongOffsetPlane),
      periodic_at(layer, me, kLongStdPlane));
}

DEVICE real seasonal_residual(Layer layer, Channel me, real long_y, index_t phase) {
  return quick_quotient(long_y - seasonal_mean(layer, me, phase), seasonal_std(layer, me, phase));
}

// Where a kept step's mean lies in `short_term`, or in planes like it. The deviation's plane is
// next.
DEVICE index_t short_mean_at(Layer layer, Channel me, index_t step) {
  return 2 * (step - layer.first_kept) * plane_size(layer) + me.at;
}

// What meets the graph has a row for each variable, so that one product serves all samples. For
// each kept step the row has [B, C] entries of power 1, as many of power 2, and [B] of power 0. The
// powers' terms in the graph's gradient nearly cancel, so they must come soon after one another.
DEVICE index_t spatial_column(Layer layer, Channel me, index_t step, int power) {
  const index_t of_power = layer.batch * layer.channels;
  const index_t in_step = power == 0
                              ? 2 * of_power + me.sample
                              : (power - 1) * of_power + me.sample * layer.channels + me.channel;
  return me.node * layer.node_stride + (step - layer.first_kept) * (2 * of_power + layer.batch) +
         in_step;
}

DEVICE real inverse_weight(Layer layer, Channel me, index_t step) {
  const real total = layer.sums[spatial_column(layer, me, step, 0)];
  return total == 0 ? 0 : quick_quotient(1, total);
}

// The parts that vary, at a kept step of the history.
DEVICE void history_parts(real* parts, Layer layer, Channel me, index_t step) {
  const bool seen = is_seen(layer, me, step);
  const real value = x_at(layer, me, step);
  const real scale = layer.is_centred ? 1 : inverse_weight(layer, me, step);
  const real mean = layer.sums[spatial_column(layer, me, step, 1)] * scale;
  const real square = layer.sums[spatial_column(layer, me, step, 2)] * scale;
  parts[kInput] = seen || layer.keeps_masked ? value : 0;
  parts[kShortMean] = layer.short_term[short_mean_at(layer, me, step)];
  parts[kShortStd] = layer.short_term[short_mean_at(layer, me, step) + plane_size(layer)];
  parts[kSpatialMean] = mean;
  const real variance = layer.is_centred ? square : square - mean * mean;
  parts[kSpatialStd] = sqrt(at_least(variance, 0) + LIMIT(kComponentEps));
  parts[kLongY] = long_residual(layer, me, value);
  parts[kSeasonalY] = seasonal_residual(layer, me, parts[kLongY], phase_of(layer, step));
  parts[kShortY] = quick_quotient(parts[kSeasonalY] - parts[kShortMean], parts[kShortStd]);
  parts[kSpatialY] = quick_quotient(parts[kShortY] - mean, parts[kSpatialStd]);
  FOR_UNROLLED (k, 4) parts[kLongY + k] = seen ? parts[kLongY + k] : 0;
}

// In [series, extrapolated part, length, C]: the tails, or the parts' future.
DEVICE index_t extrapolated_at(Layer layer, Channel me, int part, index_t step, index_t length) {
  const index_t series = me.sample * layer.nodes + me.node;
  return ((series * kExtrapolatedParts + part - kLongY) * length + step) * layer.channels +
         me.channel;
}

// The convolution takes all parts of four channels at a time, in the order [part, channel].
#define PARTS_DEPTH (4 * kParts)

// For BLOCK series at one step, which may be -1. `future` is still without its bias.
DEVICE void fill_parts(LOCAL real* tile, Layer layer, GLOBAL const real* future,
                       GLOBAL const store_t* future_bias, index_t first_series, index_t step,
                       index_t first_channel) {
  const index_t channel = first_channel + (THREAD_ID & 3);
  const index_t phase = phase_of(layer, step);
  const index_t ahead = step - layer.steps;
  UNROLL_TWICE
  for (int row = THREAD_ID / 4; row < BLOCK; row += BLOCK / 4) {
    real parts[kParts] = {0};
    if (first_series + row < all_series(layer) && channel < layer.channels) {
      Channel me;
      locate_channel(&me, layer, first_series + row, channel);
      if (ahead >= 0) {
        FOR_UNROLLED (k, kExtrapolatedParts) {
          parts[kLongY + k] =
              future[extrapolated_at(layer, me, kLongY + k, ahead, layer.horizon)] +
              load(future_bias, (k * layer.horizon + ahead) * layer.channels + channel);
        }
      } else if (step >= 0) {
        history_parts(parts, layer, me, step);
      }
      parts[kLongMean] =
          periodic_at(layer, me, kLongPivotPlane) + periodic_at(layer, me, kLongOffsetPlane);
      parts[kLongStd] = periodic_at(layer, me, kLongStdPlane);
      parts[kSeasonalMean] = seasonal_mean(layer, me, phase);
      parts[kSeasonalStd] = seasonal_std(layer, me, phase);
    }
    FOR_UNROLLED (part, kParts)
      tile[in_tile(row, 4 * part + (THREAD_ID & 3), PARTS_DEPTH)] = parts[part];
  }
}

// The gates are stored as [gated step, series, C, 2], so that the two of a channel lie together.
// This is where the weight has one such column's factor for a part. Tap 1 reads the gate's own
// step.
DEVICE index_t weight_at(Layer layer, index_t tap, index_t column, int part, index_t channel) {
  const index_t gate = (2 * tap + (column & 1)) * layer.channels + (column >> 1);
  return (gate * kParts + part) * layer.channels + channel;
}

// The gates of one step, or their gradient, if that step has any.
#define GATES_OF(buffer, first, step)                                                           \
  {buffer,                                                                                      \
   NONE,                                                                                        \
   (first) + ((step) - layer.first_gated) * 2 * plane_size(layer),                              \
   2 * layer.channels,                                                                          \
   (step) >= layer.first_gated && (step) < layer.steps + layer.horizon ? all_series(layer) : 0, \
   2 * layer.channels,                                                                          \
   true}
