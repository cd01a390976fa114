// A plain product in TF32. cuBLAS would use that only on the global switch, and not under autocast.

DEVICE bool has_aligned_quads(const Matrix& matrix) {
  return (reinterpret_cast<std::uintptr_t>(matrix.data) / sizeof(float) | matrix.stride) % 4 == 0;
}

// For a float32 matrix whose rows may start and end anywhere.
DEVICE Tile load_ragged(const Matrix& matrix, const Rows& rows, int w) {
  const int column = kTile * w + my_column();
  if (has_aligned_quads(matrix) && column + 4 <= matrix.columns) return load_wide(matrix, rows, w);
  Tile tile{};
  FOR_ENTRIES (r, c) {
    if (rows.exists[r] && column + c < matrix.columns)
      tile.at[r][c] =
          static_cast<const float*>(matrix.data)[position(matrix, rows.number[r], column + c)];
  }
  return tile;
}

DEVICE void store_ragged(const Matrix& matrix, const Rows& rows, int w, const Tile& tile) {
  const int column = kTile * w + my_column();
  if (has_aligned_quads(matrix) && column + 4 <= matrix.columns)
    return store_wide(matrix, rows, w, tile);
  FOR_ENTRIES (r, c) {
    if (rows.exists[r] && column + c < matrix.columns)
      static_cast<float*>(matrix.data)[position(matrix, rows.number[r], column + c)] =
          tile.at[r][c];
  }
}

// A warp's share of one factor: its tile of rows or columns, at each depth of a stage.
class Fetched {
 public:
  static constexpr int kDeep = Multiply::kDepth / kTile;

  DEVICE Fetched(const Multiply::Operand& operand, int item, int first, int count)
      : matrix_(operand.matrix.part(item * operand.step, operand.matrix.columns)),
        is_along_rows_(operand.is_along_rows),
        first_(first + kTile * my_warp()),
        count_(count) {}

  DEVICE void fetch(int depth, int whole_depth) {
    FOR_UNROLLED (k, kDeep) {
      const int at = depth + kTile * k;
      const Rows rows =
          is_along_rows_ ? rows_from(first_, count_ - first_) : rows_from(at, whole_depth - at);
      tiles_[k] = load_ragged(matrix_, rows, (is_along_rows_ ? at : first_) / kTile);
    }
  }
  DEVICE void stage(Staged (&staged)[kDeep]) const {
    FOR_UNROLLED (k, kDeep)
      is_along_rows_ ? staged[k].put(tiles_[k]) : staged[k].put_transposed(tiles_[k]);
  }

 private:
  Matrix matrix_;
  bool is_along_rows_;
  int first_, count_;
  Tile tiles_[kDeep] = {};
};

KERNEL(Multiply, 2) multiply_tiles([[maybe_unused]] PARAMETERS(Multiply) call) {
  if constexpr (kPrecision == Precision::kTf32 && kWide == 1) {
    constexpr int kSide = Multiply::kSide;
    constexpr int kDown = 2;  // a warp's tiles
    constexpr int kAcross = 4;
    constexpr int kTiles = kPrecision == Precision::kTf32 ? kSide / kTile : 1;
    SHARED Staged left[kTiles][Fetched::kDeep];
    SHARED Staged right[kTiles][Fetched::kDeep];
    const int down = (call.rows + kSide - 1) / kSide;
    const int across = (call.out.columns + kSide - 1) / kSide;
    const int top = BLOCK_ID % down * kSide;
    const int first_column = BLOCK_ID / down % across * kSide;
    const int result = BLOCK_ID / down / across;
    const int begin = result / call.items * call.part_depth;
    const int end = smaller(call.depth, begin + call.part_depth);
    const int my_top = my_warp() / 2 * kDown;
    const int my_left = my_warp() % 2 * kAcross;
    const bool has_work =
        top + kTile * my_top < call.rows && first_column + kTile * my_left < call.out.columns;
    Fetched a(call.a, result % call.items, top, call.rows);
    Fetched b(call.b, result % call.items, first_column, call.out.columns);
    a.fetch(begin, call.depth);
    b.fetch(begin, call.depth);
    Tile sums[kDown][kAcross] = {};
    ROLLED
    for (int depth = begin; depth < end; depth += Multiply::kDepth) {
      BARRIER();
      a.stage(left[my_warp()]);
      b.stage(right[my_warp()]);
      BARRIER();
      if (depth + Multiply::kDepth < end) {
        a.fetch(depth + Multiply::kDepth, call.depth);
        b.fetch(depth + Multiply::kDepth, call.depth);
      }
      if (!has_work) continue;
      ROLLED
      for (int k = 0; k < Fetched::kDeep; ++k) {
        FOR_UNROLLED (m, kDown) {
          const Factor row = left[my_top + m][k].get();
          FOR_UNROLLED (n, kAcross) add_dots(sums[m][n], row, right[my_left + n][k].get());
        }
      }
    }
    const Matrix out = call.out.part(result * call.out_step, call.out.columns);
    FOR_UNROLLED (m, kDown) {
      const int row = top + kTile * (my_top + m);
      FOR_UNROLLED (n, kAcross)
        store_ragged(out, rows_from(row, call.rows - row), first_column / kTile + my_left + n,
                     sums[m][n]);
    }
  }
}
