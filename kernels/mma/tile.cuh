// A warp's tile of 16 x 16 numbers, and its way to and from global memory.
//
// A thread holds two neighbouring rows of a tile and four neighbouring columns, a *quad*. The four
// threads that share its rows are neighbours too. Factors and results of products all lie like
// that.

#define FOR_ROWS(r) FOR_UNROLLED (r, 2)
#define FOR_QUAD(c) FOR_UNROLLED (c, 4)
#define FOR_ENTRIES(r, c) \
  FOR_ROWS (r)            \
    FOR_QUAD (c)
// Visits the tiles that a row of channels spans.
#define FOR_WIDTH(w) FOR_UNROLLED (w, kWide)

struct alignas(8) Pair {
  float items[2];
};
struct alignas(16) Quad {
  float items[4];
};
struct alignas(8) NarrowQuad {
  unsigned words[2];
};

struct Tile {
  float at[2][4];

  DEVICE Tile& operator+=(const Tile& other) {
    FOR_ENTRIES (r, c) at[r][c] += other.at[r][c];
    return *this;
  }
};

DEVICE int my_lane() { return THREAD_ID % kWarp; }
DEVICE int my_warp() { return THREAD_ID / kWarp; }
DEVICE int my_row() { return my_lane() / 4 * 2; }
DEVICE int my_column() { return my_lane() % 4 * 4; }
DEVICE int tiles_in(int count) { return (count + kTile - 1) / kTile; }
DEVICE int smaller(int a, int b) { return a < b ? a : b; }
DEVICE float quick_exp(float x) { return quick_exp2(x * Limits<float>::kLog2E); }
DEVICE float leaky_relu(float x, float slope) { return x > 0 ? x : x * slope; }

// Each row the same, or each column.
DEVICE Tile repeated(const Quad& row) {
  Tile tile;
  FOR_ENTRIES (r, c) tile.at[r][c] = row.items[c];
  return tile;
}
DEVICE Tile repeated(const Pair& column) {
  Tile tile;
  FOR_ENTRIES (r, c) tile.at[r][c] = column.items[r];
  return tile;
}

// Over the lanes whose numbers differ in the bits from `lowest` up to, but without, `end`.
DEVICE float lane_sum(float value, int lowest, int end) {
  UNROLL for (int bit = lowest; bit < end; bit *= 2) value += SHUFFLE_XOR(value, bit);
  return value;
}
DEVICE float lane_maximum(float value, int lowest, int end) {
  UNROLL for (int bit = lowest; bit < end; bit *= 2) value = fmaxf(value, SHUFFLE_XOR(value, bit));
  return value;
}
DEVICE float row_sum(float value) { return lane_sum(value, 1, 4); }
DEVICE float row_maximum(float value) { return lane_maximum(value, 1, 4); }
DEVICE float column_sum(float value) { return lane_sum(value, 4, kWarp); }

// Sums each of the values over kCount lanes that lie `spacing` apart. The k-th of those lanes gets
// the k-th sum, which takes fewer shuffles than giving each lane all of them.
template <int kCount>
DEVICE float scattered_sum(float (&values)[kCount], int spacing) {
  UNROLL for (int half = kCount / 2; half > 0; half /= 2) {
    const bool is_upper = (my_lane() & (half * spacing)) != 0;
    FOR_UNROLLED (i, kCount / 2) {
      if (i >= half) continue;
      const float given = is_upper ? values[i] : values[i + half];
      values[i] = (is_upper ? values[i + half] : values[i]) + SHUFFLE_XOR(given, half * spacing);
    }
  }
  return values[0];
}

// The rows of a matrix that this thread has of a tile.
struct Rows {
  int number[2];
  bool exists[2];

  // Without those that a mask drops.
  [[nodiscard]] DEVICE Rows where(const Flag* mask) const {
    Rows rest = *this;
    FOR_ROWS (r) rest.exists[r] = exists[r] && (mask == nullptr || mask[number[r]] != 0);
    return rest;
  }
};

// The first `count` of the rows that lie `apart` from `first` on.
DEVICE Rows rows_from(int first, int count, int apart = 1) {
  Rows rows;
  FOR_ROWS (r) {
    rows.exists[r] = my_row() + r < count;
    rows.number[r] = first + (rows.exists[r] ? my_row() + r : 0) * apart;
  }
  return rows;
}

// A warp for each tile of rows, in the blocks from `first_block` on.
DEVICE int my_tile(int threads, int first_block = 0) {
  return (BLOCK_ID - first_block) * (threads / kWarp) + my_warp();
}

DEVICE bool is_wide(const Matrix& matrix) { return matrix.type == DataType::kFloat32; }
DEVICE Index position(const Matrix& matrix, int row, int column) {
  return Index{row} * matrix.stride + column;
}

// Two 16-bit numbers in a word, the first in its low half.
DEVICE Pair unpacked(unsigned word, DataType type) {
  if (type == DataType::kFloat16) return {{from_float16(word), from_float16(word >> 16U)}};
  return {{from_bits(word << 16U), from_bits(word & 0xffff0000U)}};
}

DEVICE float entry(const Matrix& matrix, int row, int column) {
  const Index at = position(matrix, row, column);
  if (is_wide(matrix)) return static_cast<const float*>(matrix.data)[at];
  return unpacked(static_cast<const std::uint16_t*>(matrix.data)[at], matrix.type).items[0];
}

// Tile `w` across. Here and below, the matrix must consist of whole, aligned quads.
DEVICE Tile load_wide(const Matrix& matrix, const Rows& rows, int w) {
  const int column = kTile * w + my_column();
  Tile tile{};
  FOR_ROWS (r) {
    if (!rows.exists[r] || column >= matrix.columns) continue;
    const auto quad = load_aligned<Quad>(static_cast<const float*>(matrix.data) +
                                         position(matrix, rows.number[r], column));
    FOR_QUAD (c) tile.at[r][c] = quad.items[c];
  }
  return tile;
}

DEVICE Tile load(const Matrix& matrix, const Rows& rows, int w) {
  if (is_wide(matrix)) return load_wide(matrix, rows, w);
  const int column = kTile * w + my_column();
  Tile tile{};
  FOR_ROWS (r) {
    if (!rows.exists[r] || column >= matrix.columns) continue;
    const auto quad = load_aligned<NarrowQuad>(static_cast<const std::uint16_t*>(matrix.data) +
                                               position(matrix, rows.number[r], column));
    FOR_QUAD (c) tile.at[r][c] = unpacked(quad.words[c / 2], matrix.type).items[c % 2];
  }
  return tile;
}

DEVICE void store_wide(const Matrix& matrix, const Rows& rows, int w, const Tile& tile) {
  const int column = kTile * w + my_column();
  FOR_ROWS (r) {
    if (!rows.exists[r] || column >= matrix.columns) continue;
    const float* items = tile.at[r];
    store_aligned(static_cast<float*>(matrix.data) + position(matrix, rows.number[r], column),
                  Quad{{items[0], items[1], items[2], items[3]}});
  }
}

DEVICE void store(const Matrix& matrix, const Rows& rows, int w, const Tile& tile) {
  if (is_wide(matrix)) return store_wide(matrix, rows, w, tile);
  const int column = kTile * w + my_column();
  FOR_ROWS (r) {
    if (!rows.exists[r] || column >= matrix.columns) continue;
    NarrowQuad quad;
    FOR_UNROLLED (k, 2) {
      const float low = tile.at[r][k + k];
      const float high = tile.at[r][k + k + 1];
      quad.words[k] =
          matrix.type == DataType::kFloat16 ? two_float16(low, high) : two_bfloat16(low, high);
    }
    store_aligned(
        static_cast<std::uint16_t*>(matrix.data) + position(matrix, rows.number[r], column), quad);
  }
}

// Out of line, since it serves only the 16-bit types and odd sizes.
OUT_OF_LINE Pair any_pair(Matrix matrix, int row, int column) {
  return {{entry(matrix, row, column),
           column + 1 < matrix.columns ? entry(matrix, row, column + 1) : 0}};
}

// The transpose of tile `w` of the `count` rows from `first` on. Any matrix will do.
DEVICE Tile load_transposed(const Matrix& matrix, int first, int count, int w,
                            const Flag* mask = nullptr) {
  const int column = kTile * w + my_row();
  const bool has_pairs = is_wide(matrix) && (matrix.stride | matrix.columns) % 2 == 0;
  Tile tile{};
  FOR_QUAD (c) {
    const int row = first + my_column() + c;
    if (my_column() + c >= count || column >= matrix.columns) continue;
    const Pair pair = has_pairs ? load_aligned<Pair>(static_cast<const float*>(matrix.data) +
                                                     position(matrix, row, column))
                                : any_pair(matrix, row, column);
    const bool is_kept = mask == nullptr || mask[row] != 0;
    FOR_ROWS (r) tile.at[r][c] = is_kept ? pair.items[r] : 0;
  }
  return tile;
}

// Tiles that lie whole, one after another, each in the order in which a warp reads it.
DEVICE Index place_of_quad(Index tile, int r) {
  return tile * kTileSize + Index{4} * (r * kWarp + my_lane());
}
DEVICE Tile load_whole(const float* tiles, Index number) {
  Tile tile;
  FOR_ROWS (r) {
    const auto quad = load_aligned<Quad>(tiles + place_of_quad(number, r));
    FOR_QUAD (c) tile.at[r][c] = quad.items[c];
  }
  return tile;
}
DEVICE void store_whole(float* tiles, Index number, const Tile& tile) {
  FOR_ROWS (r) {
    const float* items = tile.at[r];
    store_aligned(tiles + place_of_quad(number, r), Quad{{items[0], items[1], items[2], items[3]}});
  }
}

// A softmax's row leaves its shift and the reciprocal of its total.
struct RowStatistics {
  Pair shifts, scales;
};
DEVICE RowStatistics load_statistics(const float* statistics, const Rows& rows) {
  RowStatistics found{};
  FOR_ROWS (r) {
    if (!rows.exists[r]) continue;
    const auto both = load_aligned<Pair>(statistics + Index{2} * rows.number[r]);
    found.shifts.items[r] = both.items[0];
    found.scales.items[r] = both.items[1];
  }
  return found;
}
DEVICE void store_statistics(float* statistics, const Rows& rows, const RowStatistics& found) {
  FOR_ROWS (r) {
    if (rows.exists[r] && my_column() == 0) {
      store_aligned(statistics + Index{2} * rows.number[r],
                    Pair{{found.shifts.items[r], found.scales.items[r]}});
    }
  }
}
