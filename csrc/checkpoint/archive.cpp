#include "csrc/checkpoint/archive.h"

#include <c10/util/Exception.h>
#include <caffe2/serialize/inline_container.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <fstream>
#include <random>

namespace torch_ginar::checkpoint {
namespace {

namespace fs = std::filesystem;

uint32_t crc32_of(std::string_view bytes) {
  static const auto remainders = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      uint32_t rest = byte;
      for (int bit = 0; bit < 8; ++bit) rest = (rest >> 1) ^ ((rest & 1) != 0 ? 0xEDB88320 : 0);
      table[byte] = rest;
    }
    return table;
  }();
  uint32_t crc = ~0U;
  for (const char byte : bytes)
    crc = remainders[(crc ^ static_cast<uint8_t>(byte)) & 0xFF] ^ (crc >> 8);
  return ~crc;
}

// The uncompressed members of a zip file. The offsets are those of PKWARE's APPNOTE, section 4.3.
class Zip {
 public:
  static constexpr size_t kEndBytes = 22;

  struct Member {
    std::string_view name, content;
    uint64_t checksum;
  };

  explicit Zip(std::string_view bytes) : bytes_(bytes) {}

  // Throws std::out_of_range for anything that lies outside the file.
  [[nodiscard]] std::vector<Member> members() const {
    const size_t end = bytes_.size() - kEndBytes;
    uint64_t count = number(end + 10, 2);
    uint64_t entry = number(end + 16, 4);
    if (count == 0xFFFF || entry == kWide) {
      const uint64_t wide_end = number(end - 12, 8);
      count = number(wide_end + 32, 8);
      entry = number(wide_end + 48, 8);
    }
    std::vector<Member> found;
    for (; count > 0; --count) {
      const std::string_view name = part(entry + 46, number(entry + 28, 2));
      uint64_t wide_field = entry + 46 + name.size() + 4;
      const auto widened = [&](uint64_t value) {
        return value == kWide ? number(std::exchange(wide_field, wide_field + 8), 8) : value;
      };
      const uint64_t size = widened(number(entry + 24, 4));
      const uint64_t stored_size = widened(number(entry + 20, 4));
      const uint64_t header = widened(number(entry + 42, 4));
      if (size != stored_size || part(header + 30, number(header + 26, 2)) != name) {
        throw std::out_of_range("the headers disagree");
      }
      const uint64_t start = header + 30 + name.size() + number(header + 28, 2);
      found.push_back({name, part(start, size), number(entry + 16, 4)});
      entry += 46 + name.size() + number(entry + 30, 2) + number(entry + 32, 2);
    }
    return found;
  }

 private:
  static constexpr uint64_t kWide = 0xFFFFFFFF;  // the value is in a 64-bit field instead

  [[nodiscard]] std::string_view part(uint64_t start, uint64_t size) const {
    const std::string_view found = bytes_.substr(start, size);
    if (found.size() != size) throw std::out_of_range("past the end");
    return found;
  }

  [[nodiscard]] uint64_t number(uint64_t start, uint64_t size) const {
    uint64_t value = 0;
    int shift = 0;
    for (const char byte : part(start, size)) {
      value |= uint64_t{static_cast<uint8_t>(byte)} << std::exchange(shift, shift + 8);
    }
    return value;
  }

  std::string_view bytes_;
};

std::error_code written(const fs::path& path, const char* mode, const std::string& bytes,
                        const struct stat* like) {
  std::FILE* file = std::fopen(path.c_str(), mode);
  bool is_whole = file != nullptr;
  if (is_whole && like != nullptr) {
    std::ignore = fchown(fileno(file), like->st_uid, like->st_gid);  // only root may
    is_whole = fchmod(fileno(file), like->st_mode & ALLPERMS) == 0;
  }
  is_whole = is_whole && std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size() &&
             std::fflush(file) == 0 && (fsync(fileno(file)) == 0 || errno == EINVAL);
  const std::error_code error(is_whole ? 0 : errno, std::generic_category());
  if (file != nullptr) std::ignore = std::fclose(file);
  return error;
}

}  // namespace

std::vector<char> verified_archive(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  TORCH_CHECK(file && !fs::is_directory(path), "cannot open ", path);
  const std::string bytes{std::istreambuf_iterator<char>(file), {}};
  constexpr std::string_view kZipStart = "PK\3\4";
  TORCH_CHECK(kZipStart.starts_with(bytes.substr(0, kZipStart.size())), path,
              " is not a torch_ginar checkpoint");
  TORCH_CHECK(bytes.size() >= Zip::kEndBytes &&
                  bytes.substr(bytes.size() - Zip::kEndBytes).starts_with("PK\5\6"),
              path, " is truncated");
  std::vector<Zip::Member> members;
  try {
    members = Zip(bytes).members();
  } catch (const std::out_of_range&) {
    TORCH_CHECK(false, path,
                " is not a torch_ginar checkpoint, or its list of contents is damaged");
  }
  // torch can be told to leave them out.
  const bool has_checksums = std::ranges::any_of(members, &Zip::Member::checksum);
  std::vector<char> fresh;
  caffe2::serialize::PyTorchStreamWriter archive([&](const void* data, size_t size) {
    fresh.insert(fresh.end(), static_cast<const char*>(data),
                 static_cast<const char*>(data) + size);
    return size;
  });
  size_t total = 0;
  for (const auto& [name, content, checksum] : members) {
    total += content.size();
    TORCH_CHECK(total <= bytes.size(), path,
                " is damaged: its contents would be larger than the file");
    TORCH_CHECK(!has_checksums || crc32_of(content) == checksum, path,
                " is damaged: the checksum of ", name, " is wrong");
    const std::string inner(name.substr(name.find('/') + 1));
    if (inner.starts_with("data") && !archive.getAllWrittenRecords().contains(inner)) {
      archive.writeRecord(inner, content.data(), content.size());
    }
  }
  archive.writeEndOfFile();
  return fresh;
}

void replace_file(const fs::path& path, const std::string& bytes) {
  struct stat earlier = {};
  const bool exists = stat(path.c_str(), &earlier) == 0;
  std::error_code error;
  if (exists && !S_ISDIR(earlier.st_mode) &&
      (!S_ISREG(earlier.st_mode) || path.parent_path() == "/dev" ||
       path.parent_path() == "/dev/fd")) {
    error = written(path, "ab", bytes, nullptr);
  } else {
    const fs::path target = exists ? fs::canonical(path) : path;
    const fs::path partial =
        target.string() + "." + std::to_string(std::random_device()()) + ".partial";
    error = written(partial, "wbx", bytes, exists ? &earlier : nullptr);
    if (!error) fs::rename(partial, target, error);
    std::error_code ignored;
    fs::remove(partial, ignored);
  }
  TORCH_CHECK(!error, "cannot save ", path, ": ", error.message());
}

}  // namespace torch_ginar::checkpoint
