// Trains GinAR on waves with half the variables hidden, saves it, and forecasts from the file.
#include <torch/optim/adam.h>
#include <torch_ginar/torch_ginar.h>

#include <iostream>

namespace {

constexpr int64_t kNodes = 12;
constexpr int64_t kSteps = 8;
constexpr int64_t kHorizon = 4;

struct Batch {
  torch::Tensor history, observed, future;
};

Batch make_batch(int64_t size) {
  const torch::Tensor time = torch::arange(kSteps + kHorizon).view({1, -1, 1});
  const torch::Tensor waves =
      (0.4 * time + 7 * torch::rand({size, 1, 1}) + 0.1 * torch::arange(kNodes)).sin();
  return {waves.slice(1, 0, kSteps), torch::rand({size, 1, kNodes}) < 0.5, waves.slice(1, kSteps)};
}

void train_and_forecast(const char* path) {
  torch::manual_seed(0);
  torch_ginar::models::GinAR model(torch_ginar::models::GinAROptions(kNodes, kHorizon).channels(8));
  torch::optim::Adam optimizer(model->parameters(), 0.01);
  for (int step = 0; step < 300; ++step) {
    const Batch batch = make_batch(16);
    optimizer.zero_grad();
    (model(batch.history, batch.observed) - batch.future).abs().mean().backward();
    optimizer.step();
  }
  torch_ginar::save(model, path);

  const Batch test = make_batch(256);
  const torch::Tensor forecast = torch_ginar::load_ginar(path)(test.history, test.observed);
  std::cout << "mean absolute error: " << (forecast - test.future).abs().mean().item<float>()
            << '\n';
}

}  // namespace

int main(int count, char** arguments) {
  try {
    train_and_forecast(count > 1 ? arguments[1] : "waves.ginar");
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
