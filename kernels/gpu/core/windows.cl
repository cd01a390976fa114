// Windows of an [outer, length, inner] tensor, numbered as their means are laid out.
//
// A *team* of threads shares a window. Its members lie `spacing` threads apart, and the threads
// between them have the windows that lie between its entries. So neighbouring threads read
// neighbouring addresses, whichever dimension the windows run along.

typedef struct {
  index_t number;
  index_t offset, stride, size;
  int member, team, spacing;
} Window;

#define WINDOW_ARGUMENTS windows, per_series, series_size, stride, period, team_bits, spacing_bits

// Past the last window it is empty, so that its threads still reach the barriers.
DEVICE void locate_window(Window* window, WINDOWS) {
  window->team = 1 << team_bits;
  window->spacing = 1 << spacing_bits;
  window->member = THREAD_ID >> spacing_bits & (window->team - 1);
  const int in_block =
      (THREAD_ID >> team_bits & -window->spacing) + (THREAD_ID & (window->spacing - 1));
  window->number = BLOCK_ID * (BLOCK >> team_bits) + in_block;
  const index_t series = quotient(window->number, per_series);
  const index_t within = window->number - series * per_series;
  const index_t start = within + quotient(within, stride) * stride * (period - 1);
  window->offset = series * series_size + start;
  window->stride = stride;
  window->size = window->number < windows
                     ? least(period, quotient(series_size - start + stride - 1, stride))
                     : 0;
}

DEVICE real window_reduce(real value, Window window, bool maximum, LOCAL real* exchange) {
  return spaced_reduce(value, window.team, window.spacing, maximum, exchange);
}
