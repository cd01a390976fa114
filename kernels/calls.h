// What a backend is asked to compute: one plain struct per operator and direction.
//
// Buffers are dense and row-major. They are opaque here: a host or device pointer, or an
// OpenCL memory object. A buffer marked "wide" holds the accumulation type (float64 for
// float64 data, float32 otherwise); masks hold one byte per entry; the rest hold the data type.
// Each backend lays out the statistics as it likes. No size is zero, and only buffers marked
// "optional" may be null.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>
#include <variant>

#include "kernels/edge_calls.h"
#include "kernels/forecast_calls.h"
#include "kernels/ginar_statistics.h"
#include "kernels/scnn_parts.h"

namespace torch_ginar::kernels {

using Index = std::int64_t;

enum class DataType : std::uint8_t { kFloat32, kFloat64, kFloat16, kBFloat16 };

constexpr Index ceil_div(Index value, Index divisor) { return (value + divisor - 1) / divisor; }
constexpr Index round_up(Index value, Index step) { return ceil_div(value, step) * step; }

// An [outer, length, inner] tensor cut along `length` into windows of `period` entries that lie
// `dilation` apart.
struct Windows {
  Index outer, length, inner, period, dilation;

  [[nodiscard]] constexpr Index per_series() const {
    const Index span = period * dilation;
    const Index rest = length % span;
    return length / span * dilation + (rest < dilation ? rest : dilation);
  }
  // The same series, each as one window per residue of the dilation.
  [[nodiscard]] constexpr Windows whole_series() const {
    return {outer, length, inner, ceil_div(length, dilation), dilation};
  }
  [[nodiscard]] constexpr Index count() const { return outer * per_series() * inner; }
};

struct LocalSoftmaxForward {
  Windows groups;
  const void* x;
  const void* mask;  // optional
  void* y;
};

struct LocalSoftmaxBackward {
  Windows groups;
  const void* y;
  const void* grad_y;
  void* grad_x;
};

// An [outer, length, inner] tensor whose entries along `length` each belong to one of `count`
// groups. A backend that scatters gets `index`, or only `starts` where the groups are runs of
// single numbers. Any other gets the last two. All are int32.
struct IndexedGroups {
  Index outer, length, inner, count;
  const void* index;   // [length]
  const void* starts;  // [count + 1]: where each group begins in `order`
  const void* order;   // optional, [length]: the entries by group, unless they already lie so
};

struct IndexedSoftmaxForward {
  IndexedGroups groups;
  const void* x;
  const void* mask;  // optional
  void* y;
};

struct IndexedSoftmaxBackward {
  IndexedGroups groups;
  const void* y;
  const void* grad_y;
  void* grad_x;
};

struct PeriodNormInputs {
  Windows windows;
  bool sliding;
  double eps;
  const void* x;
  const void* mask;  // optional
};

struct PeriodNormForward {
  PeriodNormInputs in;
  void* y;
  void* mean;
  void* std;
};

struct PeriodNormBackward {
  PeriodNormInputs in;
  const void* grad_y;     // optional
  const void* grad_mean;  // optional
  const void* grad_std;   // optional
  void* grad_x;
};

struct SpatialNormInputs {
  Index samples, nodes, channels;
  double eps;
  const void* x;
  const void* weights;
  const void* mask;  // optional
};

struct SpatialNormForward {
  SpatialNormInputs in;
  void* y;
  void* mean;
  void* std;
  void* statistics;  // wide, shaped like x: the mean less a pivot of the backend's choosing
};

struct SpatialNormBackward {
  SpatialNormInputs in;
  const void* std;
  const void* statistics;
  const void* grad_y;     // optional
  const void* grad_mean;  // optional
  const void* grad_std;   // optional
  void* grad_x;
  void* grad_weights;  // optional
};

struct AttentionInputs {
  Index samples, nodes, in_channels, channels;
  double negative_slope;
  const void* x;
  const void* weight;                    // [channels, in_channels]
  const void* score;                     // [2, channels]
  const void* graph;                     // optional
  const void* mask;                      // optional
  double output_slope = negative_slope;  // 1 for no activation
};

struct AttentionForward {
  AttentionInputs in;
  void* out;
  void* unrounded_out;  // optional, wide
  void* statistics;     // wide: each row's shift and reciprocal total
};

struct AttentionBackward {
  AttentionInputs in;
  const void* out;  // wide
  const void* statistics;
  const void* grad_out;
  void* grad_x;
  void* grad_weight;
  void* grad_score;
  void* grad_graph;  // optional
};

struct GraphConvInputs {
  Index samples, nodes, channels, features;
  const void* x;
  const void* embedding;
};

struct GraphConvForward {
  GraphConvInputs in;
  void* out;
  void* unrounded_out;  // optional, wide
  void* statistics;     // wide: each row's shift and reciprocal total
};

struct GraphConvBackward {
  GraphConvInputs in;
  const void* out;  // wide
  const void* statistics;
  const void* grad_out;
  void* grad_x;  // on the CPU, either of these two is optional
  void* grad_embedding;
};

// out = x + P^T x, where the convolution above has x + P x. So each direction of this one is made
// of both directions of that one: docs/kernels.md says how.
struct TransposedConvForward {
  GraphConvInputs in;
  void* out;
};

struct TransposedConvBackward {
  GraphConvInputs in;
  const void* grad_out;
  void* grad_x;
  void* grad_embedding;
};

// Its own backward pass, with the graph transposed.
struct GraphPropagate {
  Index samples, nodes, channels;
  const void* x;
  const void* graph;
  void* out;
};

struct ScanInputs {
  Index batch, steps, width;
  const void* candidate;
  const void* forget;
  const void* reset;
  const void* skip;
  const void* state;  // optional
};

struct ScanForward {
  ScanInputs in;
  void* hidden;
  void* final_state;
};

struct ScanBackward {
  ScanInputs in;
  const void* grad_hidden;       // optional
  const void* grad_final_state;  // optional
  void* grad_candidate;
  void* grad_forget;
  void* grad_reset;
  void* grad_skip;
  void* grad_state;  // optional
};

struct CellInputs {
  Index batch, steps, nodes, channels;
  double eps;
  const void* x;
  const void* fixed;
  const void* adaptive;
  const void* weight;  // [3 channels, 2 channels]
  const void* bias;
  const void* norm_weight;
  const void* norm_bias;
  const void* state;  // optional
};

struct CellForward {
  CellInputs in;
  void* hidden;
  void* final_state;
};

struct CellBackward {
  CellInputs in;
  const void* grad_hidden;       // optional
  const void* grad_final_state;  // optional
  void* grad_x;
  void* grad_fixed;
  void* grad_adaptive;
  void* grad_weight;
  void* grad_bias;
  void* grad_norm_weight;
  void* grad_norm_bias;
  void* grad_state;  // optional
};

// An SCNN layer works on this many variables side by side, whatever the instruction set, so that
// its statistics mean the same to each of them.
inline constexpr Index kSeriesGroup = 8;

// The layer's statistics are [batch, groups, this many, kSeriesGroup]. It keeps all steps of the
// history, or the last short_period if it has no history to return.
template <class Size>
Size scnn_statistics_rows(const Size& kept, const Size& short_period, const Size& horizon,
                          const Size& channels) {
  return kept * (channels * 5 + 2) + (horizon * 2 + short_period * kExtrapolatedParts) * channels;
}

struct ScnnInputs {
  Index batch, steps, nodes, channels, cycle, short_period, horizon;
  bool keep_masked;
  const void* x;
  const void* graph;
  const void* extrapolation;  // [8 parts, horizon, channels, short_period x channels]
  const void* extrapolation_bias;
  const void* weight;  // [previous and current step, 2 channels, 13 parts x channels]
  const void* bias;
  const void* out_weight;  // optional
  const void* out_bias;    // with out_weight
  const void* mask;        // optional
  EdgeList edges = {};     // optional: `graph` then has a weight for each, by number

  [[nodiscard]] constexpr bool is_on_edges() const { return edges.indices != nullptr; }
};

struct ScnnForward {
  ScnnInputs in;
  void* history;  // with out_weight
  void* future;
  void* statistics;  // wide, and aligned to a cache line
};

struct ScnnBackward {
  ScnnInputs in;
  const void* statistics;
  const void* grad_history;  // optional
  const void* grad_future;   // optional
  void* grad_x;
  void* grad_graph;  // optional
  void* grad_extrapolation;
  void* grad_extrapolation_bias;
  void* grad_weight;
  void* grad_bias;
  void* grad_out_weight;  // with out_weight
  void* grad_out_bias;    // with out_weight
};

struct LinearInputs {
  Index rows, nodes, in_channels, channels;
  const void* x;
  const void* weight;
  const void* bias;  // optional [nodes, channels]
};

struct LinearForward {
  LinearInputs in;
  void* out;
};

struct LinearBackward {
  LinearInputs in;
  const void* grad_out;
  void* grad_x;  // optional
  void* grad_weight;
  void* grad_bias;  // with bias
};

struct MixInputs {
  Index samples, nodes, channels, rank, features;
  double negative_slope;
  bool replace_missing, keep_masked;
  const void* x;
  const void* weight;
  const void* score;
  const void* source;       // [nodes, rank]
  const void* target;       // [rank, nodes]
  const void* conv_weight;  // [features, channels]
  const void* conv_bias;    // [nodes, features]
  const void* adjacency;    // optional
  const void* mask;         // optional

  // The masks of the rows that keep their own x, and of those that take nothing from the attention.
  [[nodiscard]] const void* own_mask() const {
    return keep_masked && !replace_missing ? nullptr : mask;
  }
  [[nodiscard]] const void* unused_attention() const { return replace_missing ? mask : nullptr; }

  // Without the graph, which a backend builds from `source` and `target` in a layout of its own.
  [[nodiscard]] AttentionInputs attention() const {
    return {.samples = samples,
            .nodes = nodes,
            .in_channels = channels,
            .channels = channels,
            .negative_slope = negative_slope,
            .x = x,
            .weight = weight,
            .score = score,
            .graph = nullptr,
            .mask = mask};
  }
};

struct MixForward {
  MixInputs in;
  void* restored;
  void* fixed;
  void* adaptive;
  void* unrounded_adaptive;  // optional, wide
  void* statistics;          // wide: both kernels' own, and the attention's output
};

struct MixBackward {
  MixInputs in;
  const void* adaptive;  // wide
  const void* statistics;
  const void* grad_restored;  // optional
  const void* grad_fixed;     // optional
  const void* grad_adaptive;  // optional
  void* grad_x;
  void* grad_weight;
  void* grad_score;
  void* grad_source;
  void* grad_target;
  void* grad_conv_weight;
  void* grad_conv_bias;
};

struct GinarInputs {
  MixInputs mix;    // without conv_bias, which the embedding and its map give
  CellInputs cell;  // without x, fixed and adaptive, which the mix gives
  Index embedding_size;
  bool is_gelu;
  double dropout_scale;
  const void* embedding;         // [nodes, embedding_size]
  const void* embedding_weight;  // [features, embedding_size]
  const void* embedding_bias;    // [features]
  const void* dropout_mask;      // optional, shaped like x
};

struct GinarForward {
  GinarInputs in;
  void* hidden;
  void* final_state;
  void* statistics;  // wide: see GinarStatistics
};

struct GinarBackward {
  GinarInputs in;
  const void* statistics;
  const void* grad_hidden;       // optional
  const void* grad_final_state;  // optional
  void* grad_joined;             // optional, wide: of [fixed | adaptive]
  void* grad_x;
  void* grad_attention_weight;
  void* grad_score;
  void* grad_source;
  void* grad_target;
  void* grad_conv_weight;
  void* grad_embedding;
  void* grad_embedding_weight;
  void* grad_embedding_bias;
  void* grad_weight;
  void* grad_bias;
  void* grad_norm_weight;
  void* grad_norm_bias;
  void* grad_state;  // optional
};

struct DecoderInputs {
  Index rows, nodes, channels, size, horizon;
  const void* x;
  const void* hidden_weight;  // [size, channels]
  const void* hidden_bias;
  const void* output_weight;  // [horizon, size]
  const void* output_bias;
};

struct DecoderForward {
  DecoderInputs in;
  void* forecast;    // [rows / nodes, horizon, nodes]
  void* statistics;  // wide: the hidden features
};

struct DecoderBackward {
  DecoderInputs in;
  const void* statistics;
  const void* grad_forecast;
  void* grad_x;
  void* grad_hidden_weight;
  void* grad_hidden_bias;
  void* grad_output_weight;
  void* grad_output_bias;
};

struct SimilarityInputs {
  Index nodes, rank;
  const void* embedding;
};

struct SimilarityForward {
  SimilarityInputs in;
  void* graph;
};

struct SimilarityBackward {
  SimilarityInputs in;
  const void* grad_graph;
  void* grad_embedding;
};

// A backend serves those of the operators that it has kernels for.
using Call = std::variant<
    LocalSoftmaxForward, LocalSoftmaxBackward, PeriodNormForward, PeriodNormBackward,
    SpatialNormForward, SpatialNormBackward, AttentionForward, AttentionBackward, GraphConvForward,
    GraphConvBackward, GraphPropagate, ScanForward, ScanBackward, CellForward, CellBackward,
    ScnnForward, ScnnBackward, LinearForward, LinearBackward, MixForward, MixBackward, GinarForward,
    GinarBackward, DecoderForward, DecoderBackward, SimilarityForward, SimilarityBackward,
    EdgeAttentionForward, EdgeAttentionBackward, EdgeConvForward, EdgeConvBackward, EdgeNormForward,
    EdgeNormBackward, EdgePropagateForward, EdgePropagateBackward, EdgeMixForward, EdgeMixBackward,
    IndexedSoftmaxForward, IndexedSoftmaxBackward, TransposedConvForward, TransposedConvBackward,
    HeadForward, HeadBackward, LossForward, LossBackward, EdgeGraphs, EdgeNormalise>;

// A call's place among those.
using CallKind = size_t;

// Whether `serves(std::type_identity<C>)` holds for the calls of that kind.
template <class Predicate>
constexpr bool holds_for(CallKind kind, Predicate serves) {
  return [&]<size_t... I>(std::index_sequence<I...>) {
    return ((kind == I && serves(std::type_identity<std::variant_alternative_t<I, Call>>())) ||
            ...);
  }(std::make_index_sequence<std::variant_size_v<Call>>());
}

template <class C>
inline constexpr CallKind kKindOf = [] {
  CallKind kind = 0;
  while (
      !holds_for(kind, [](auto each) { return std::is_same_v<typename decltype(each)::type, C>; }))
    ++kind;
  return kind;
}();

}  // namespace torch_ginar::kernels
