#include "torch_ginar/forecaster.h"

#include <charconv>
#include <map>

#include "csrc/layers/forecast/pipeline.h"
#include "csrc/layers/saving/checkpoint_file.h"

namespace torch_ginar {
namespace saving {

// What the pipeline needs besides tensors.
struct Settings {
  int64_t input_len = 0, profile_slot = 0;
  bool drops_outliers = true;
  std::vector<std::string> features, columns;
};

}  // namespace saving

namespace {

using saving::Checkpoint;
using saving::Record;
using saving::Settings;
using Group = std::map<std::string, at::Tensor>;

// Before version 3, these stand only in the JSON that Python wrote, whose layout is fixed.
Settings settings_in(std::string_view json) {
  const auto after = [&](std::string_view key) { return json.substr(json.find(key) + key.size()); };
  Settings settings;
  const std::string_view number = after("\"input_len\": ");
  std::from_chars(number.data(), number.data() + number.size(), settings.input_len);
  std::string_view list = after("\"features\": [");
  list = list.substr(0, list.find(']'));
  for (const std::string feature : {"day", "weekend", "week", "year"}) {
    if (list.find('"' + feature + '"') != std::string_view::npos)
      settings.features.push_back(feature);
  }
  return settings;
}

Settings settings_of(const Checkpoint& file) {
  if (!file.has("pipeline")) return settings_in(file.field<std::string>("forecaster"));
  const auto record = file.field<Record>("pipeline");
  const auto texts = [&](const char* name) {
    std::vector<std::string> found;
    for (const c10::IValue& text : file.field<c10::impl::GenericList>(record, name).vec()) {
      found.push_back(text.toStringRef());
    }
    return found;
  };
  return {.input_len = file.field<int64_t>(record, "input_len"),
          .profile_slot = file.field<int64_t>(record, "profile_slot"),
          .drops_outliers = file.field<bool>(record, "drops_outliers"),
          .features = texts("features"),
          .columns = texts("columns")};
}

// Empty if the file has no such group.
Group group_of(const Checkpoint& file, const char* name) {
  const auto groups = file.field<Record>("forecaster_tensors");
  Group found;
  if (!groups.contains(name)) return found;
  for (const auto& item : file.field<Record>(groups, name)) {
    found[item.key().toStringRef()] = item.value().toTensor();
  }
  return found;
}

pipeline::Tensors in_order(const Group& group, const auto& names) {
  pipeline::Tensors found;
  for (const char* name : names) {
    if (group.contains(name)) found.push_back(group.at(name));
  }
  return found;
}

// [B, rows, columns] in float64.
at::Tensor batch_of(const char* name, const at::Tensor& given, int64_t rows, int64_t columns) {
  TORCH_CHECK(
      (given.dim() == 2 || given.dim() == 3) && given.size(-2) == rows && given.size(-1) == columns,
      "Forecaster: ", name, " must be [", rows, ", ", columns, "] or a batch of such, got ",
      given.sizes());
  return given.to(at::kCPU, at::kDouble).reshape({-1, rows, columns});
}

}  // namespace

class Forecaster::Parts {
 public:
  explicit Parts(const Checkpoint& file)
      : settings(settings_of(file)),
        profile_(group_of(file, "profile")),
        past_(group_of(file, "past_covariates")),
        future_(group_of(file, "future_covariates")),
        bounds_(in_order(group_of(file, "bounds"), std::array{"low", "high", "is_unsigned"})) {
    if (file.kind() == "GinAR") {
      ginar_ = file.ginar();
      horizon = ginar_->options.horizon();
      type_ = ginar_->input_weight.scalar_type();
    } else {
      scnn_ = file.scnn();
      horizon = scnn_->options.horizon();
      type_ = scnn_->input_weight.scalar_type();
    }
    Group scaling = group_of(file, "scaling");
    scaling.try_emplace("reach", pipeline::reach_of(scaling.at("spread")));
    scaling_ = pipeline::Scaling::of(in_order(scaling, pipeline::Scaling::kNames),
                                     scaling.at("is_walk").any().item<bool>());
    Group head = group_of(file, "head");
    if (head.empty()) return;
    const at::Tensor none = at::empty({scaling_.mean.size(0), 0}, at::kLong);
    head["past_places"] = past_.empty() ? none : past_.at("places");
    head["future_places"] = future_.empty() ? none : future_.at("places");
    head_ = in_order(head, pipeline::kHeadNames);
    calibration_ = head.at("calibration");
  }

  // [B, horizon, N, 1 or 3]
  [[nodiscard]] at::Tensor predict(const at::Tensor& values, const at::Tensor& times,
                                   const PredictOptions& options) const {
    const int64_t rows = values.size(-2);
    const int64_t first = rows - settings.input_len;
    at::Tensor all = batch_of("values", values, rows, scaling_.mean.size(0));
    if (settings.drops_outliers) all = pipeline::without_markers(all, scaling_);
    const pipeline::Scaled window =
        pipeline::scaled(all.slice(1, first), pipeline::last_in_window(all, scaling_), scaling_,
                         settings.drops_outliers);
    const at::Tensor moments =
        times.reshape({-1, rows + horizon}).slice(1, first).expand({all.size(0), -1});
    pipeline::Tensors known{pipeline::calendar_channels(moments, settings.features)};
    const at::Tensor none = known[0].slice(-1, 0, 0);
    known.push_back(profile_.empty() ? none
                                     : pipeline::profile_at(moments, profile_.at("medians"),
                                                            settings.profile_slot));
    const auto add = [&](const char* name, const Group& fitted, const OptionalTensor& given,
                         int64_t ahead) {
      TORCH_CHECK(given.has_value() != fitted.empty(), "Forecaster: the model was fitted ",
                  given ? "without " : "with ", name);
      if (!given) return known.push_back(none);
      const at::Tensor raw =
          batch_of(name, *given, rows + ahead, fitted.at("mean").size(0)).slice(1, first);
      const at::Tensor padded =
          at::constant_pad_nd(raw, {0, 0, 0, horizon - ahead}).expand({all.size(0), -1, -1});
      known.push_back(pipeline::scaled_covariates(padded, fitted.at("mean"), fitted.at("spread")));
    };
    add("past_covariates", past_, options.past_covariates, 0);
    add("future_covariates", future_, options.future_covariates, horizon);

    const at::Tensor inputs = window.inputs.masked_fill(scaling_.mean.isnan(), NAN).to(type_);
    const pipeline::Output output = pipeline::unscaled(
        run(inputs, known), window, pipeline::rows_since_observed(all), scaling_);
    const at::Tensor levels =
        at::tensor({0.5 - options.level / 2, 0.5 + options.level / 2}, at::kDouble);
    const at::Tensor found = pipeline::with_quantiles(
        output, window.inputs, pipeline::quantile_positions(levels, calibration_));
    return bounds_.empty() ? found : pipeline::bounded(found, window.history, bounds_);
  }

  Settings settings;
  int64_t horizon = 0;

 private:
  [[nodiscard]] pipeline::Output run(const at::Tensor& inputs,
                                     const pipeline::Tensors& parts) const {
    const at::Tensor known = at::cat(parts, -1).to(type_);
    std::vector<int64_t> widths;
    for (const at::Tensor& part : parts) widths.push_back(part.size(-1));
    at::Tensor x = inputs;
    if (!head_.empty()) {
      x = pipeline::head_input(inputs, known, head_, widths);
    } else if (ginar_) {
      x = pipeline::with_calendar(inputs, known.slice(1, 0, settings.input_len));
    }
    pipeline::Output output;
    pipeline::Tensors states;
    if (ginar_) {
      const auto [steps, stacked] = ginar_.ptr()->step(x);
      output.mean = steps;
      states = stacked.unbind(0);
    } else if (scnn_->options.probabilistic()) {
      std::tie(output.mean, output.scale) = scnn_.ptr()->distribution(x);
    } else {
      output.mean = scnn_.ptr()->forward(x);
    }
    output.mean = pipeline::accumulated(output.mean, scaling_.is_walk);
    if (!head_.empty()) {
      std::tie(output.mean, output.gaps) =
          pipeline::head_output(inputs, known, output.mean, states, head_, widths);
    }
    return output;
  }

  Group profile_, past_, future_;
  pipeline::Tensors bounds_, head_;
  OptionalTensor calibration_;
  pipeline::Scaling scaling_{};
  at::ScalarType type_ = at::kFloat;
  models::GinAR ginar_{nullptr};
  models::SCNN scnn_{nullptr};
};

Forecaster Forecaster::load(const std::filesystem::path& path) {
  const Checkpoint file(path);
  TORCH_CHECK(file.has("forecaster"), path,
              " holds a bare model; load_ginar or load_scnn reads it");
  TORCH_CHECK(!file.has("is_cut_short"), path,
              " was left by a fit that was cut short; resume that fit first");
  try {
    return Forecaster(std::make_shared<const Parts>(file));
  } catch (const std::out_of_range&) {
    TORCH_CHECK(false, path, " is damaged: a part of its Forecaster is missing");
  }
}

Prediction Forecaster::predict(const at::Tensor& values, const at::Tensor& times,
                               const PredictOptions& options) const {
  TORCH_CHECK(values.dim() >= 2 && values.size(-2) >= input_len(),
              "Forecaster: values must have at least input_len = ", input_len(),
              " rows, got shape ", values.sizes());
  TORCH_CHECK(times.scalar_type() == at::kLong && times.dim() >= 1 &&
                  times.size(-1) == values.size(-2) + horizon(),
              "Forecaster: times must be int64 with rows + horizon = ", values.size(-2) + horizon(),
              " entries, got ", times.dtype(), " ", times.sizes());
  TORCH_CHECK(options.level > 0 && options.level < 1,
              "Forecaster: level must lie strictly between 0 and 1, got ", options.level);
  const at::NoGradGuard no_grad;
  const at::Tensor found = parts_->predict(values, times.cpu(), options);
  pipeline::Tensors parts = (values.dim() == 2 ? found[0] : found).unbind(-1);
  parts.resize(3);
  const auto dense = [](const at::Tensor& part) {
    return part.defined() ? part.contiguous() : part;
  };
  return {.forecast = dense(parts[0]), .lower = dense(parts[1]), .upper = dense(parts[2])};
}

int64_t Forecaster::input_len() const { return parts_->settings.input_len; }

int64_t Forecaster::horizon() const { return parts_->horizon; }

const std::vector<std::string>& Forecaster::columns() const { return parts_->settings.columns; }

}  // namespace torch_ginar
