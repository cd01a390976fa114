// Runs every case on one thread and on three, in both types, against the float64 results in a file.
//
//   kernels record FILE      writes that file first
//   kernels compare FILE     reads one that another build wrote
#include <cmath>
#include <fstream>
#include <iostream>
#include <string_view>

#include "tests/standalone/trial.h"

namespace torch_ginar::kernels::standalone {
namespace {

using Outputs = std::vector<std::vector<double>>;

// In the Euclidean norm, since a few entries may sit on the other side of a ReLU's kink in float32.
// A NaN agrees with nothing.
bool agree(const std::vector<double>& found, const std::vector<double>& expected,
           double tolerance) {
  double error = 0;
  double size = 1;
  for (std::size_t i = 0; i < found.size(); ++i) {
    error += (found[i] - expected[i]) * (found[i] - expected[i]);
    size += expected[i] * expected[i];
  }
  return std::sqrt(error) <= tolerance * std::sqrt(size);
}

Outputs expected_outputs(const Case& each, std::fstream& file, bool records) {
  Trial trial(DataType::kFloat64, 1);
  each.run(trial);
  Outputs outputs = trial.outputs();
  for (std::vector<double>& values : outputs) {
    char* bytes = reinterpret_cast<char*>(values.data());
    const auto count = static_cast<std::streamsize>(values.size() * sizeof(double));
    records ? void(file.write(bytes, count)) : void(file.read(bytes, count));
  }
  return outputs;
}

int count_faults(const Case& each, const Outputs& expected) {
  int faults = 0;
  for (const DataType type : {DataType::kFloat64, DataType::kFloat32}) {
    for (const Index threads : {1, 3}) {
      const bool is_double = type == DataType::kFloat64;
      const auto fault = [&]() -> std::ostream& {
        ++faults;
        return std::cout << each.name << (is_double ? ", float64, " : ", float32, ") << threads
                         << " threads: ";
      };
      Trial trial(type, threads);
      each.run(trial);
      const Outputs found = trial.outputs();
      for (std::size_t i = 0; i < found.size(); ++i) {
        if (!agree(found[i], expected[i], is_double ? 1e-11 : 1e-3))
          fault() << "output " << i << " is wrong\n";
      }
      if (each.must_use_threads && threads > 1 && trial.serial_calls() > 0)
        fault() << "a call ran on one thread\n";
    }
  }
  return faults;
}

int check(bool records, const char* path) {
  std::fstream file(path, std::ios::binary | (records ? std::ios::out : std::ios::in));
  const std::vector<Case> cases = all_cases();
  int faults = 0;
  for (const Case& each : cases)
    faults += count_faults(each, expected_outputs(each, file, records));
  if (!file.flush()) {
    std::cout << path << " cannot be used\n";
    return 1;
  }
  std::cout << cases.size() << " cases, " << faults << " faults\n";
  return faults == 0 ? 0 : 1;
}

}  // namespace
}  // namespace torch_ginar::kernels::standalone

int main(int count, char** words) {
  const std::string_view verb = count == 3 ? words[1] : "";
  if (verb != "record" && verb != "compare") {
    std::cerr << "usage: kernels record|compare FILE\n";
    return 2;
  }
  return torch_ginar::kernels::standalone::check(verb == "record", words[2]);
}
