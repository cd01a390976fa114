// The checkpoint format that Python shares; docs/checkpoints.md describes it.
#pragma once

#include <filesystem>

#include "torch_ginar/models.h"
#include "torch_ginar/published.h"

namespace torch_ginar {

// If it fails, an earlier file at `path` stays whole. A model that its options no longer describe
// is refused, since it would load as another.
void save(const models::GinAR& model, const std::filesystem::path& path);
void save(const models::SCNN& model, const std::filesystem::path& path);
void save(const models::published::GinAR& model, const std::filesystem::path& path);
void save(const models::published::SCNN& model, const std::filesystem::path& path);

// On the CPU, in the saved dtype and in evaluation mode. Errors say what is wrong with the file.
models::GinAR load_ginar(const std::filesystem::path& path);
models::SCNN load_scnn(const std::filesystem::path& path);
models::published::GinAR load_published_ginar(const std::filesystem::path& path);
models::published::SCNN load_published_scnn(const std::filesystem::path& path);

}  // namespace torch_ginar
