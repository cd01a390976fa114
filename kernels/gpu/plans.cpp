// Which kernels each call launches, on what grid. CUDA and OpenCL share these plans.
#include <algorithm>
#include <bit>
#include <stdexcept>

#include "kernels/gpu/launcher.h"

namespace torch_ginar::kernels::gpu {
namespace {

// About eight blocks for each of an H100's 132 multiprocessors.
constexpr Index kBlocksToFill = 1024;
constexpr const void* kNone = nullptr;

Launch per_item(std::string_view kernel, Index items) { return {kernel, ceil_div(items, kBlock)}; }

// Cuts a long sum into parts, enough to fill the card but each at least `least` long.
struct Parts {
  Parts(Index total, Index blocks_per_part, Index least)
      : length(round_up(ceil_div(total, ceil_div(kBlocksToFill, blocks_per_part)), least)),
        count(ceil_div(total, length)) {}
  Index length, count;
};

// Grids for the kernels in which a thread owns a variable.
struct Pairs {
  Pairs(Index samples, Index nodes, Index widest)
      : samples(samples), nodes(nodes), width(widest > 16 ? 32 : (widest > 8 ? 16 : 8)) {}

  [[nodiscard]] Launch per_node(std::string_view kernel, Index channels) const {
    return {kernel, samples * ceil_div(channels, width) * ceil_div(nodes, kBlock), width};
  }
  [[nodiscard]] Index square_blocks() const {
    return ceil_div(nodes, kBlock) * ceil_div(nodes, kTile);
  }
  [[nodiscard]] Parts sample_parts() const { return {samples, square_blocks(), 1}; }

  Index samples, nodes;
  int width;
};

struct WindowGrid {
  explicit WindowGrid(const Windows& windows)
      : count(windows.count()),
        per_series(windows.per_series() * windows.inner),
        series_size(windows.length * windows.inner),
        stride(windows.dilation * windows.inner),
        period(windows.period) {}

  // Threads per window. Contiguous windows are read side by side, four entries to a thread.
  // Strided ones coalesce with a thread each, and share only if they are few or very long.
  [[nodiscard]] Index team() const {
    const Index wanted =
        stride == 1 ? period : std::max(kBlocksToFill * kBlock / count, period / 1024);
    const Index threads = std::clamp<Index>(std::min(wanted, period / 4), 1, kBlock);
    return static_cast<Index>(std::bit_floor(static_cast<std::uint64_t>(threads)));
  }

  Index count, per_series, series_size, stride, period;
};

struct Operand {
  const void* data;
  Index row_stride, column_stride;
  Index start = 0;
};

// A sum that is still in parts.
struct Partial {
  const void* data;
  Index parts;
};

class Planner {
 public:
  explicit Planner(Launcher& launcher) : gpu_(&launcher) {}

  void operator()(const LocalSoftmaxForward& call) {
    by_teams("softmax_forward", call.groups, call.x, call.mask, call.y);
  }

  void operator()(const LocalSoftmaxBackward& call) {
    by_teams("softmax_backward", call.groups, call.y, call.grad_y, call.grad_x);
  }

  void operator()(const PeriodNormForward& call) {
    const auto& [windows, sliding, eps, x, mask] = call.in;
    if (!sliding) {
      by_teams("disjoint_forward", windows, x, mask, call.y, call.mean, call.std, eps);
      return;
    }
    const Index size = windows.outer * windows.length * windows.inner;
    by_periods("sliding_forward", windows, x, mask, gpu_->scratch(4 * size), call.y, call.mean,
               call.std, eps, size);
  }

  void operator()(const PeriodNormBackward& call) {
    const auto& [windows, sliding, eps, x, mask] = call.in;
    if (!sliding) {
      by_teams("disjoint_backward", windows, x, mask, call.grad_y, call.grad_mean, call.grad_std,
               call.grad_x, eps);
      return;
    }
    const Index size = windows.outer * windows.length * windows.inner;
    void* planes = gpu_->scratch(4 * size);
    by_periods("sliding_terms", windows, x, mask, call.grad_y, call.grad_mean, call.grad_std,
               planes, eps, size);
    by_periods("sliding_backward", windows, x, mask, planes, call.grad_x, size);
  }

  void operator()(const SpatialNormForward& call) {
    const auto& [samples, nodes, channels, eps, x, weights, mask] = call.in;
    gpu_->launch(Pairs(samples, nodes, channels).per_node("spatial_forward", channels),
                 {x, transposed(weights, nodes), mask, call.y, call.mean, call.std, call.statistics,
                  nodes, channels, eps});
  }

  void operator()(const SpatialNormBackward& call) {
    const auto& [samples, nodes, channels, eps, x, weights, mask] = call.in;
    const Pairs pairs(samples, nodes, channels);
    const Index size = samples * nodes * channels;
    void* planes = gpu_->scratch(5 * size);
    void* lifts = gpu_->scratch(samples * nodes);
    gpu_->launch(pairs.per_node("spatial_terms", channels),
                 {x, transposed(weights, nodes), mask, call.grad_y, call.grad_mean, call.grad_std,
                  planes, lifts, size, nodes, channels, eps});
    gpu_->launch(pairs.per_node("spatial_backward_values", channels),
                 {x, weights, mask, planes, lifts, call.grad_x, size, nodes, channels});
    if (call.grad_weights == nullptr) return;
    const Parts parts = pairs.sample_parts();
    void* partial = gpu_->scratch(parts.count * nodes * nodes);
    gpu_->launch({"spatial_backward_weights", parts.count * pairs.square_blocks(), pairs.width},
                 {x, mask, planes, lifts, partial, size, samples, parts.length, nodes, channels});
    sum_parts({partial, parts.count}, nodes * nodes, kNone, call.grad_weights);
  }

  void operator()(const AttentionForward& call) {
    const AttentionInputs& in = call.in;
    gpu_->launch(
        Pairs(in.samples, in.nodes, in.channels).per_node("attention_forward", in.channels),
        {project(in, masked_input(in)), transposed(in.graph, in.nodes), in.mask, call.out,
         call.unrounded_out, call.statistics, in.nodes, in.channels, in.negative_slope});
  }

  void operator()(const AttentionBackward& call) {
    const AttentionInputs& in = call.in;
    const auto& [samples, nodes, in_channels, channels, slope, x, projection, graph, mask] = in;
    const Pairs pairs(samples, nodes, channels);
    const Index rows = samples * nodes;
    const Index outputs = channels + 2;
    const void* masked = masked_input(in);
    const void* projected = project(in, masked);
    void* upstream = gpu_->scratch(rows * channels);
    void* averages = gpu_->scratch(rows);
    void* grad = gpu_->scratch(rows * outputs);
    gpu_->launch(per_item("attention_upstream", rows),
                 {call.out, call.grad_out, call.statistics, upstream, averages, rows, nodes,
                  channels, slope});
    gpu_->launch(pairs.per_node("attention_backward_keys", channels),
                 {projected, graph, mask, call.statistics, upstream, averages, grad, nodes,
                  channels, slope});
    gpu_->launch(pairs.per_node("attention_backward_queries", 1),
                 {projected, transposed(graph, nodes), mask, call.statistics, upstream, averages,
                  grad, nodes, channels, slope});

    multiply({grad, outputs, 1}, {projection, in_channels, 1}, rows, in_channels, outputs, outputs,
             kNone, call.grad_x);
    sum_parts(
        deep_product({grad, 1, outputs}, {masked, in_channels, 1}, outputs, in_channels, rows),
        outputs * in_channels, call.grad_projection, kNone);

    if (call.grad_graph == nullptr) return;
    const Parts parts = pairs.sample_parts();
    void* partial = gpu_->scratch(parts.count * nodes * nodes);
    gpu_->launch({"attention_backward_graph", parts.count * pairs.square_blocks(), pairs.width},
                 {projected, mask, call.statistics, upstream, averages, partial, samples,
                  parts.length, nodes, channels, slope});
    sum_parts({partial, parts.count}, nodes * nodes, kNone, call.grad_graph);
  }

  void operator()(const GraphConvForward& call) {
    const auto& [samples, nodes, channels, features, x, embedding] = call.in;
    const Pairs pairs(samples, nodes, std::max(channels, features));
    gpu_->launch(
        pairs.per_node("graph_conv_forward", channels),
        {x, embedding, call.out, call.unrounded_out, call.statistics, nodes, channels, features});
  }

  void operator()(const GraphConvBackward& call) {
    const auto& [samples, nodes, channels, features, x, embedding] = call.in;
    const Pairs pairs(samples, nodes, std::max(channels, features));
    const Index rows = samples * nodes;
    void* upstream = gpu_->scratch(rows * channels);
    void* averages = gpu_->scratch(rows);
    gpu_->launch(pairs.per_node("graph_conv_upstream", 1),
                 {x, embedding, call.out, call.grad_out, call.statistics, upstream, averages, nodes,
                  channels, features});
    gpu_->launch(pairs.per_node("graph_conv_backward", std::max(channels, features)),
                 {x, embedding, call.grad_out, call.statistics, upstream, averages, call.grad_x,
                  call.grad_embedding, nodes, channels, features});
  }

  void operator()(const ScanForward& call) {
    const auto& [batch, steps, width, candidate, forget, reset, skip, state] = call.in;
    gpu_->launch(per_item("scan_forward", batch * width),
                 {candidate, forget, reset, skip, state, call.hidden, call.final_state, batch,
                  steps, width});
  }

  void operator()(const ScanBackward& call) {
    const auto& [batch, steps, width, candidate, forget, reset, skip, state] = call.in;
    gpu_->launch(per_item("scan_backward", batch * width),
                 {candidate, forget, reset, skip, state, call.grad_hidden, call.grad_final_state,
                  gpu_->scratch(batch * steps * width), call.grad_candidate, call.grad_forget,
                  call.grad_reset, call.grad_skip, call.grad_state, batch, steps, width});
  }

  void operator()(const CellForward& call) {
    const CellInputs& in = call.in;
    gpu_->launch(per_item("cell_forward", in.batch * in.nodes * in.channels),
                 {in.x, normalised_gates(in).gates, in.norm_weight, in.norm_bias, in.state,
                  call.hidden, call.final_state, in.batch, in.steps, in.nodes, in.channels});
  }

  void operator()(const CellBackward& call) {
    const CellInputs& in = call.in;
    const Index channels = in.channels;
    const Index tracks = in.batch * in.nodes;
    const Index rows = tracks * in.steps;
    const Index outputs = 3 * channels;
    const Index width = 2 * channels + 1;
    const auto [joined, matrix, gates, inverse_std] = normalised_gates(in);
    void* grad = gpu_->scratch(rows * outputs);
    void* norm_sums = gpu_->scratch(tracks * 2 * outputs);
    gpu_->launch(per_item("cell_backward", tracks * channels),
                 {in.x, gates, in.norm_weight, in.norm_bias, in.state, call.grad_hidden,
                  call.grad_final_state, grad, norm_sums, call.grad_x, call.grad_state, in.batch,
                  in.steps, in.nodes, channels});
    by_gates("cell_normalise_backward", in, gates, inverse_std, grad);
    multiply({grad, outputs, 1}, {matrix, width, 1}, rows, channels, outputs, outputs, kNone,
             call.grad_fixed);
    multiply({grad, outputs, 1}, {matrix, width, 1, channels}, rows, channels, outputs, outputs,
             kNone, call.grad_adaptive);
    const Partial matrices =
        deep_product({grad, 1, outputs}, {joined, width, 1}, outputs, width, rows);
    const Operand ones{joined, 0, 0, width - 1};
    const Partial norms = deep_product(ones, {norm_sums, 2 * outputs, 1}, 1, 2 * outputs, tracks);
    gpu_->launch(
        per_item("cell_parameters", outputs * (width + 2)),
        {matrices.data, norms.data, call.grad_weight, call.grad_bias, call.grad_norm_weight,
         call.grad_norm_bias, matrices.parts, norms.parts, channels});
  }

  void operator()(const auto& /*a call that only the CPU serves*/) {
    throw std::logic_error("this operator has no GPU kernel; it is composed of others");
  }

 private:
  void by_teams(std::string_view kernel, const Windows& windows, auto... leading) {
    const WindowGrid grid(windows);
    gpu_->launch(per_item(kernel, grid.count * grid.team()),
                 {leading..., grid.count, grid.per_series, grid.series_size, grid.stride,
                  grid.period, grid.team()});
  }

  void by_periods(std::string_view kernel, const Windows& windows, auto... leading) {
    const WindowGrid grid(windows);
    gpu_->launch(per_item(kernel, grid.count), {leading..., grid.count, grid.per_series,
                                                grid.series_size, grid.stride, grid.period});
  }

  void by_gates(std::string_view kernel, const CellInputs& in, auto... leading) {
    const Index count = 3 * in.batch * in.steps * in.nodes;
    const Index team = WindowGrid({count, in.channels, 1, in.channels, 1}).team();
    gpu_->launch(per_item(kernel, count * team), {leading..., count, in.channels, team});
  }

  struct Gates {
    const void *joined, *matrix, *gates, *inverse_std;
  };

  Gates normalised_gates(const CellInputs& in) {
    const Index rows = in.batch * in.steps * in.nodes;
    const Index outputs = 3 * in.channels;
    const Index width = 2 * in.channels + 1;
    const Gates made{gpu_->scratch(rows * width), gpu_->scratch(outputs * width),
                     gpu_->scratch(rows * outputs), gpu_->scratch(rows * 3)};
    gpu_->launch(
        per_item("cell_operands", std::max(rows, outputs) * width),
        {in.fixed, in.adaptive, in.weight, in.bias, made.joined, made.matrix, rows, in.channels});
    multiply({made.joined, width, 1}, {made.matrix, 1, width}, rows, outputs, width, width,
             made.gates, kNone);
    by_gates("cell_normalise", in, made.gates, made.inverse_std, in.eps);
    return made;
  }

  const void* transposed(const void* square, Index side) {
    if (square == nullptr) return nullptr;
    void* result = gpu_->scratch(side * side);
    const Index tiles = ceil_div(side, kTile);
    gpu_->launch({"transpose_square", tiles * tiles}, {square, result, side});
    return result;
  }

  void multiply(Operand a, Operand b, Index rows, Index columns, Index depth, Index part_depth,
                const void* wide, const void* narrow) {
    const Index blocks =
        ceil_div(rows, kTile) * ceil_div(columns, kTile) * ceil_div(depth, part_depth);
    gpu_->launch({"multiply", blocks},
                 {a.data, b.data, wide, narrow, rows, columns, depth, a.row_stride, a.column_stride,
                  b.row_stride, b.column_stride, a.start, b.start, part_depth});
  }

  Partial deep_product(Operand a, Operand b, Index rows, Index columns, Index depth) {
    const Parts parts(depth, ceil_div(rows, kTile) * ceil_div(columns, kTile), Index{8} * kTile);
    void* products = gpu_->scratch(parts.count * rows * columns);
    multiply(a, b, rows, columns, depth, parts.length, products, kNone);
    return {products, parts.count};
  }

  void sum_parts(Partial partial, Index size, const void* wide, const void* narrow) {
    gpu_->launch(per_item("sum_parts", size), {partial.data, wide, narrow, size, partial.parts});
  }

  const void* masked_input(const AttentionInputs& in) {
    const Index size = in.samples * in.nodes * in.in_channels;
    void* masked = gpu_->scratch(size);
    gpu_->launch(per_item("masked_rows", size), {in.x, in.mask, masked, size, in.in_channels});
    return masked;
  }

  const void* project(const AttentionInputs& in, const void* masked) {
    const Index rows = in.samples * in.nodes;
    void* projected = gpu_->scratch(rows * (in.channels + 2));
    multiply({masked, in.in_channels, 1}, {in.projection, 1, in.in_channels}, rows, in.channels + 2,
             in.in_channels, in.in_channels, projected, kNone);
    return projected;
  }

  Launcher* gpu_;
};

}  // namespace

void run(const Call& call, Launcher& launcher) { std::visit(Planner(launcher), call); }

}  // namespace torch_ginar::kernels::gpu
