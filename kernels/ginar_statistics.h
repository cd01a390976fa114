// What the GPU kernels of a GinAR layer keep for its backward pass. A Size may be symbolic.
#pragma once

namespace torch_ginar::kernels {

// Four items move in one instruction if they start at a multiple of four.
template <class Size>
Size in_quads(const Size& count) {
  return (count + 3) / 4 * 4;
}

// A row of the attention's projection: its values, then its two scores.
template <class Size>
Size projected_width(const Size& channels) {
  return in_quads<Size>(channels + 2);
}

// A graph in whole tiles of the tensor cores.
template <class Size>
Size tiled_graph_size(const Size& nodes) {
  const Size side = (nodes + 15) / 16 * 16;
  return side * side;
}

// Where each piece starts. Only the gates, which are the largest, are computed again.
template <class Size>
struct GinarStatistics {
  GinarStatistics(const Size& rows, const Size& nodes, const Size& channels, const Size& features,
                  bool has_adjacency) {
    const Size padded = (rows + 7) / 8 * 8;  // so that every piece starts a 32-byte sector
    projected = take(padded * projected_width(channels));
    attended = take(padded * channels);
    restored = take(padded * channels);
    embedded = take(padded * features);
    joined = take(padded * channels * 2);
    attention_rows = take(padded * 2);
    conv_rows = take(padded * 2);
    learned = take(tiled_graph_size(nodes));
    neighbours = take(has_adjacency ? nodes * (nodes + 2) : 0);
  }

  Size size = 0;
  Size projected, attended, restored, embedded;
  Size joined;                     // [fixed | adaptive]
  Size attention_rows, conv_rows;  // each row's shift and reciprocal total
  Size learned, neighbours;        // the two graphs

 private:
  Size take(const Size& count) {
    size += count;
    return size - count;
  }
};

}  // namespace torch_ginar::kernels
