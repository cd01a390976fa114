// The parameters of the published models, under their authors' names and in their order. Python and
// C++ both build their modules from these lists.
#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace torch_ginar::layout {

// A dotted name, a shape, and the range that the values are first drawn from.
using Entry = std::tuple<std::string, std::vector<std::int64_t>, double, double>;
using Entries = std::vector<Entry>;

Entries published_ginar(std::int64_t num_nodes, std::int64_t input_len, std::int64_t horizon,
                        std::int64_t in_channels, std::int64_t channels, std::int64_t graph_size,
                        std::int64_t layers);

Entries published_scnn(std::int64_t num_nodes, std::int64_t horizon, std::int64_t short_period,
                       std::int64_t channels, std::int64_t layers, std::int64_t kernel_size);

}  // namespace torch_ginar::layout
