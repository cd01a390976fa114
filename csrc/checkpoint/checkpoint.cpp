#include "torch_ginar/checkpoint.h"

#include <ATen/CPUGeneratorImpl.h>
#include <caffe2/serialize/inline_container.h>
#include <torch/csrc/jit/serialization/pickler.h>

#include "csrc/checkpoint/checkpoint_file.h"

namespace torch_ginar {
namespace {

namespace fs = std::filesystem;
using checkpoint::Record;

Record empty_record() { return Record(c10::StringType::get(), c10::AnyType::get()); }

// torch::pickle_save tags each dict with a call, which Python's weights-only loader refuses.
std::string archived(const Record& record) {
  std::string pickle;
  torch::jit::Pickler pickler([&](const char* data, size_t size) { pickle.append(data, size); },
                              nullptr, nullptr, nullptr, nullptr, /*tag_aggregates=*/false);
  pickler.protocol();
  pickler.pushIValue(record);
  pickler.stop();
  std::string bytes;
  caffe2::serialize::PyTorchStreamWriter archive([&](const void* data, size_t size) {
    bytes.append(static_cast<const char*>(data), size);
    return size;
  });
  archive.writeRecord("data.pkl", pickle.data(), pickle.size());
  size_t key = 0;
  for (const at::Tensor& tensor : pickler.tensorData()) {
    archive.writeRecord("data/" + std::to_string(key++), tensor.storage().data(),
                        tensor.storage().nbytes());
  }
  archive.writeEndOfFile();
  return bytes;
}

// What the layers of a model were built with.
std::string settings_of(const torch::nn::Module& module) {
  if (const auto* layer = module.as<nn::GinARLayer>()) {
    const nn::GinARLayerOptions& own = layer->options;
    return c10::str(own.gate(), own.replace_missing(), own.keep_masked(), own.dropout());
  }
  if (const auto* layer = module.as<nn::InterpositionAttention>()) {
    const nn::InterpositionAttentionOptions& own = layer->options;
    return c10::str(own.negative_slope(), ' ', own.heads(), ' ', own.node_dim(), own.channel_dim(),
                    own.activation(), own.prior());
  }
  const auto* layer = module.as<nn::SCNNLayer>();
  return layer != nullptr ? c10::str(layer->options.keep_masked(), layer->options.cycle()) : "";
}

std::string structure_of(const torch::nn::Module& model) {
  std::string text = model.name();
  for (const auto& item : model.named_modules("", /*include_self=*/false))
    text += c10::str(item.key(), item.value()->name(), settings_of(*item.value()));
  for (const auto& item : checkpoint::named_tensors(model))
    text += c10::str(item.key(), item.value().sizes());
  return text;
}

template <class Model>
void require_unchanged(const Model& model) {
  // Building a twin draws random numbers, which saving must not use up.
  at::Generator generator = at::detail::getDefaultCPUGenerator();
  const at::Tensor drawn = generator.get_state();
  const Model twin(model->options);
  generator.set_state(drawn);
  TORCH_CHECK(structure_of(*model) == structure_of(*twin),
              "model has been changed since it was built, and would load as another");
}

template <class Model>
void save_model(const Model& model, const char* kind, const fs::path& path) {
  require_unchanged(model);
  Record config = empty_record();
  auto options = model->options;
  checkpoint::for_each_option(
      options, checkpoint::kVersion,
      [&](const char* name, const auto& value) { config.insert(name, value); });
  if constexpr (requires { options.learns_adjacency(); }) {
    if (options.learns_adjacency()) config.insert("learns_adjacency", true);
  }
  Record tensors = empty_record();
  for (const auto& item : checkpoint::named_tensors(*model)) {
    tensors.insert(item.key(), item.value().detach().cpu().clone(at::MemoryFormat::Contiguous));
  }
  Record record = empty_record();
  record.insert("format", checkpoint::kFormat);
  record.insert("version", checkpoint::kVersion);
  record.insert("model", kind);
  record.insert("config", config);
  record.insert("tensors", tensors);
  checkpoint::replace_file(path, archived(record));
}

checkpoint::Checkpoint as_bare_model(const fs::path& path) {
  checkpoint::Checkpoint file(path);
  TORCH_CHECK(!file.has("forecaster"), path,
              " holds a Forecaster, whose model needs its scaling; Forecaster::load reads it");
  return file;
}

}  // namespace

void save(const models::GinAR& model, const fs::path& path) { save_model(model, "GinAR", path); }

void save(const models::SCNN& model, const fs::path& path) { save_model(model, "SCNN", path); }

void save(const models::published::GinAR& model, const fs::path& path) {
  save_model(model, "published.GinAR", path);
}

void save(const models::published::SCNN& model, const fs::path& path) {
  save_model(model, "published.SCNN", path);
}

models::GinAR load_ginar(const fs::path& path) { return as_bare_model(path).ginar(); }

models::SCNN load_scnn(const fs::path& path) { return as_bare_model(path).scnn(); }

models::published::GinAR load_published_ginar(const fs::path& path) {
  return as_bare_model(path).published_ginar();
}

models::published::SCNN load_published_scnn(const fs::path& path) {
  return as_bare_model(path).published_scnn();
}

}  // namespace torch_ginar
