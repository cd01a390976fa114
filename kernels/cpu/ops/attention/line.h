// One sample's keys and queries in order along a line. Key j stands at t_j and query i at -s_i, so
// the keys below a query are those on the LeakyReLU's shallow side, and the others on its steep
// side. On either side, a pair's share is the key's factor times the query's.
#pragma once

#include "kernels/cpu/core/functions.h"
#include "kernels/cpu/ops/attention/projected_rows.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention {

enum Role : std::uint8_t { kKey, kQuery };
enum Direction : std::int8_t { kUp = 1, kDown = -1 };

template <class T>
class Line {
 public:
  static constexpr Index kLongestPiece = 128;

  // The keys have the *ranks* from 0, and the queries those from `nodes`.
  struct Ranks {
    Index first, end;
  };

  Line(Index nodes, T slope)
      : order(2 * nodes),
        node(size(nodes)),
        next_other(size(nodes)),
        shallow(size(nodes)),
        steep(size(nodes)),
        shallow_total(size(nodes)),
        nodes_(nodes),
        slope_(slope),
        positions_(size(nodes)),
        pieces_(2 * nodes + 1, kUnset) {}

  // With `order` filled.
  [[gnu::noinline]] void build(const ProjectedRows<T>& rows) {
    keys = 0;
    for (Index i = 0; i < nodes_; ++i) keys += rows.inputs.is_observed(i);
    const T top = find_positions(rows);
    cut_into_pieces();
    for_each_vector<T>(keys, [&](Index k, Index count) {
      store(shallow + k, exp(slope_ * load(shallow + k, count)), count);
      store(steep + k, exp(min(Vec<T>{}, load(steep + k, count) - top)), count);
    });
    sum_numbers<kUp>(kKey, shallow, /*decays=*/true, shallow_total);
    T* steep_total = positions_;  // which are no longer needed
    sum_numbers<kDown>(kKey, steep, /*decays=*/false, steep_total);
    for (Index q = nodes_; q < 2 * nodes_; q += kLanes<T>) {
      const Vec<T> factor = exp(min(Vec<T>{}, load(steep + q) - top - slope_ * load(shallow + q)));
      const Vec<T> scale =
          reciprocal_or_zero(factor * load(shallow_total + q) + load(steep_total + q));
      store(shallow + q, factor * scale);
      store(steep + q, scale);
    }
  }

  [[nodiscard]] Ranks ranks(Role role, Index piece) const {
    return {pieces_[piece].first[role], pieces_[piece + 1].first[role]};
  }
  // What multiplies a sum of shallow terms that leaves this piece.
  [[nodiscard]] T decay(Index piece, Direction direction) const {
    return pieces_[direction == kUp ? piece + 1 : piece].decay;
  }

  // Gives each rank of the other role the sum of the terms that come before it in this direction.
  template <Direction Way>
  void sum_numbers(Role role, const T* terms, bool decays, T* sums) const {
    double run = 0;
    T partial[kLongestPiece + 1];
    for (Index done = 0; done < pieces; ++done) {
      const Index piece = Way == kUp ? done : pieces - 1 - done;
      const auto [first, end] = ranks(role, piece);
      partial[Way == kUp ? 0 : end - first] = static_cast<T>(run);
      for (Index i = 0; i < end - first; ++i) {
        const Index k = Way == kUp ? i : end - first - 1 - i;
        run += terms[first + k];
        partial[Way == kUp ? k + 1 : k] = static_cast<T>(run);
      }
      const Ranks others = ranks(role == kKey ? kQuery : kKey, piece);
      for (Index r = others.first; r < others.end; ++r) sums[r] = partial[next_other[r] - first];
      if (decays) run *= decay(piece, Way);
    }
  }

  // From the lowest up: a key as its variable's number, and a query as that number plus `nodes`.
  Scratch<std::int32_t> order;
  // These go by rank. The queries' factors include the division by their totals.
  Scratch<std::int32_t> node, next_other;  // the rank of the next one up that has the other role
  Scratch<T> shallow, steep;
  Scratch<T> shallow_total;  // of the keys below a query
  Index keys = 0, pieces = 0;

 private:
  // A run of the line. Its shallow factors are measured from an *anchor* just below it, so that no
  // spread of the scores can overflow them.
  struct Piece {
    Index first[2];
    T decay;  // between the anchor before and its own
  };
  static constexpr T kReach = 4;  // the most that an exponent lies above its anchor's

  static Index size(Index nodes) { return 2 * nodes + kLanes<T>; }

  // Returns the top key's.
  T find_positions(const ProjectedRows<T>& rows) const {
    Vec<T> tops = splat(-kInfinity<T>);
    for_each_vector<T>(nodes_, [&](Index i, Index count) {
      store(positions_ + i, load(rows.as_key() + i));
      tops = first_lanes<T>(count) ? max(load(rows.as_key() + i), tops) : tops;
    });
    const T top = keys > 0 ? max_lanes(tops) : 0;
    // A query above the top key weighs the keys as one at the top does.
    for (Index i = 0; i < nodes_; i += kLanes<T>)
      store(positions_ + nodes_ + i, min(splat(top), -load(rows.as_query() + i)));
    return top;
  }

  // Leaves each position in `steep`, and its height above its anchor in `shallow`.
  void cut_into_pieces() {
    const auto nodes = static_cast<std::int32_t>(nodes_);
    const Index places = keys + nodes;
    std::int32_t key = 0;
    std::int32_t query = nodes;
    T anchor = positions_[order[0]];
    pieces = 0;
    for (Index place = 0; place < places;) {
      const T moved = slope_ * (positions_[order[place]] - anchor);
      pieces_[pieces++] = {{key, query}, moved > kReach ? exp(splat(-moved))[0] : 1};
      if (moved > kReach) anchor = positions_[order[place]];
      for (const Index end = least(places, place + kLongestPiece); place < end; ++place) {
        const T position = positions_[order[place]];
        if (slope_ * (position - anchor) > kReach) break;
        // No branch, since keys and queries alternate at random.
        const std::int32_t is_query = order[place] >= nodes;
        const std::int32_t rank = key + is_query * (query - key);
        node[rank] = order[place] - is_query * nodes;
        next_other[rank] = key + query - rank;
        steep[rank] = position;
        shallow[rank] = position - anchor;
        key += 1 - is_query;
        query += is_query;
      }
    }
    pieces_[pieces] = {{key, query}, 1};
  }

  Index nodes_;
  T slope_;
  Scratch<T> positions_;  // by the numbers in `order`
  Scratch<Piece> pieces_;
};

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA::attention
