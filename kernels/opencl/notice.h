// Says on the terminal, if there is one, that a kernel is being built.
#pragma once

#include <unistd.h>

#include <iostream>
#include <string_view>

namespace torch_ginar::kernels::opencl {

// The line goes when the notice does.
class Notice {
 public:
  explicit Notice(std::string_view kernel) : kernel_(kernel) {}
  ~Notice() {
    if (is_shown_) std::cerr << kClearLine << std::flush;
  }
  Notice(const Notice&) = delete;
  Notice& operator=(const Notice&) = delete;

  void show() {
    is_shown_ = isatty(STDERR_FILENO) != 0;
    if (is_shown_)
      std::cerr << kClearLine << "torch_ginar: building the OpenCL kernel " << kernel_
                << std::flush;
  }
  [[nodiscard]] bool is_shown() const { return is_shown_; }

 private:
  static constexpr std::string_view kClearLine = "\r\033[K";
  std::string_view kernel_;
  bool is_shown_ = false;
};

}  // namespace torch_ginar::kernels::opencl
