#include "csrc/checkpoint/archive.h"

#include <c10/util/Exception.h>
#include <caffe2/serialize/inline_container.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <map>
#include <random>
#include <set>
#include <sstream>

namespace torch_ginar::checkpoint {
namespace {

namespace fs = std::filesystem;

// A zip file in memory, as torch's own copy of miniz reads it.
class Archive {
 public:
  explicit Archive(const std::string& bytes) : bytes_(bytes), stream_(bytes), reader_(&stream_) {}

  [[nodiscard]] std::vector<std::string> names() { return reader_.getAllRecords(); }

  // Not getRecord, which leaves a member unread if a flag that no checksum covers says so.
  [[nodiscard]] std::string_view content(const std::string& name) {
    return bytes_.substr(reader_.getRecordOffset(name), reader_.getRecordSize(name));
  }

  // The CRC-32 that stands after a member or else in its header. torch writes but never reads it.
  [[nodiscard]] std::string_view checksum(const std::string& name) {
    const std::string_view rest =
        bytes_.substr(reader_.getRecordOffset(name) + reader_.getRecordSize(name));
    return rest.starts_with("PK\7\10") ? rest.substr(4, 4)
                                       : bytes_.substr(reader_.getRecordHeaderOffset(name) + 14, 4);
  }

 private:
  std::string_view bytes_;
  std::istringstream stream_;
  caffe2::serialize::PyTorchStreamReader reader_;
};

struct Rewritten {
  std::string bytes;
  std::map<std::string, std::string> stated_checksums;
};

// With the members that hold data, and with checksums of its own.
Rewritten rewritten(const std::string& bytes) {
  Rewritten fresh;
  Archive given(bytes);
  caffe2::serialize::PyTorchStreamWriter writer([&](const void* data, size_t size) {
    fresh.bytes.append(static_cast<const char*>(data), size);
    return size;
  });
  size_t total = 0;
  std::set<const char*> starts;
  for (const std::string& name : given.names()) {
    if (!name.starts_with("data")) continue;
    const std::string_view content = given.content(name);
    // A damaged offset may lead to another member, whose checksum fits.
    TORCH_CHECK(starts.insert(content.data()).second, "two members lie in one place");
    total += content.size();
    TORCH_CHECK(total <= bytes.size(), "its contents would be larger than the file");
    writer.writeRecord(name, content.data(), content.size());
    fresh.stated_checksums[name] = given.checksum(name);
  }
  writer.writeEndOfFile();
  return fresh;
}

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
  constexpr size_t kEndBytes = 22;
  TORCH_CHECK(
      bytes.size() >= kEndBytes && bytes.substr(bytes.size() - kEndBytes).starts_with("PK\5\6"),
      path, " is truncated");
  Rewritten fresh;
  try {
    fresh = rewritten(bytes);
  } catch (const std::exception&) {
    TORCH_CHECK(false, path,
                " is not a torch_ginar checkpoint, or its list of contents is damaged");
  }
  // torch can be told to leave them out.
  const bool has_checksums = std::ranges::any_of(
      fresh.stated_checksums, [](const auto& each) { return each.second != std::string(4, 0); });
  Archive checked(fresh.bytes);
  for (const auto& [name, stated] : fresh.stated_checksums) {
    TORCH_CHECK(!has_checksums || checked.checksum(name) == stated, path,
                " is damaged: the checksum of ", name, " is wrong");
  }
  return {fresh.bytes.begin(), fresh.bytes.end()};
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
