// The bytes of a checkpoint: checking them before torch reads them, and putting them on disk.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace torch_ginar::checkpoint {

// A fresh archive of the file's checked contents, since torch trusts fields that no checksum
// covers. Errors say what is wrong with the file.
std::vector<char> verified_archive(const std::filesystem::path& path);

// A regular file holds either its old or the new content, and keeps its mode. A pipe or a device
// is written into.
void replace_file(const std::filesystem::path& path, const std::string& bytes);

}  // namespace torch_ginar::checkpoint
