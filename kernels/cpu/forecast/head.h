// The layer of the Forecaster's head that has a row for each step of each variable. Its hidden
// features exist for one run of variables at a time, and the backward pass computes them again.
#pragma once

#include "kernels/cpu/core/functions.h"
#include "kernels/cpu/core/matmul.h"

namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA {
namespace head {

inline constexpr Index kRun = 96;

// Neighbouring variables at one step of one sample.
struct Run {
  Run(const HeadInputs& in, Index sample, Index step, Index node)
      : rows(least(kRun, in.nodes - node)),
        variable(sample * in.nodes + node),
        time(sample * in.horizon + step),
        first(time * in.nodes + node),
        first_logit((variable * in.horizon + step) * kSpacings) {}
  Index rows, variable, time, first, first_logit;
};

template <class T>
class Hidden {
 public:
  explicit Hidden(const HeadInputs& in) : in_(in) {
    transpose(as<T>(in.weight), in.features, in.width, in.features, weight_[0], weight_.stride(),
              true);
  }

  const Matrix<T>& of(const Run& run) {
    multiply<T>(run.rows, in_.width, in_.features,
                {as<T>(in_.x) + run.first * in_.features, in_.features, 1}, rows_of(weight_),
                rows_of(rows_));
    const Index width = in_.width;
    const T* by_variable = as<T>(in_.by_variable) + run.variable * width;
    const T* by_step = as<T>(in_.by_step) + run.time * width;
    for_each_vector<T>(run.rows, width, [&](Index row, Index c, Index count) {
      const Vec<T> bias = load(by_variable + row * width + c, count) + load(by_step + c, count);
      store(rows_[row] + c, max(Vec<T>{}, load(rows_[row] + c) + bias));
    });
    return rows_;
  }

 private:
  const HeadInputs& in_;
  Matrix<T> weight_{in_.features, in_.width}, rows_{kRun, in_.width};
};

inline Index cost_of_step(const HeadInputs& in) { return in.nodes * in.width * (in.features + 6); }

template <class T>
class Backward {
 public:
  explicit Backward(const HeadBackward& call) : call_(call), in_(call.in) {
    copy_rows(as<T>(in_.weight), in_.features, in_.width, in_.features, weight_[0],
              weight_.stride());
  }

  void add_sample(Index sample) {
    const Index width = in_.width;
    by_step_.clear();
    for (Index node = 0; node < in_.nodes; node += kRun) {
      by_variable_.clear();
      for (Index step = 0; step < in_.horizon; ++step) add_run({in_, sample, step, node}, step);
      const Run run(in_, sample, 0, node);
      copy_rows(by_variable_[0], by_variable_.stride(), run.rows, width,
                as<T>(call_.grad_by_variable) + run.variable * width, width);
    }
    copy_rows(by_step_[0], by_step_.stride(), in_.horizon, width,
              as<T>(call_.grad_by_step) + sample * in_.horizon * width, width);
  }

  void store_sums(T* weight, T* correction, T* bias, T* spacings) const {
    transpose(grad_weight_[0], grad_weight_.stride(), in_.features, in_.width, weight, in_.features,
              false);
    copy_row(grad_outputs_[0], in_.width, correction);
    copy_rows(grad_outputs_[1], grad_outputs_.stride(), kSpacings, in_.width, spacings, in_.width);
    *bias = static_cast<T>(grad_bias_);
  }

 private:
  void add_run(const Run& run, Index step) {
    const Index width = in_.width;
    const Index features = in_.features;
    const Matrix<T>& hidden = hidden_.of(run);
    const T* grad_mean = as<T>(call_.grad_mean) + run.first;
    through_softplus(run);
    multiply<T>(1, width, run.rows, {grad_mean, 0, 1}, rows_of(hidden), rows_of(grad_outputs_),
                Into::kAdd);
    multiply<T>(kSpacings, width, run.rows, {grad_logits_, 1, kSpacings}, rows_of(hidden),
                rows_of(grad_outputs_, 1), Into::kAdd);

    // The hidden features make way for their gradient.
    for_each_vector<T>(width, [&](Index c, Index count) {
      const Vec<T> correction = load(as<T>(in_.correction_weight) + c, count);
      Vec<T> total{};
      for (Index row = 0; row < run.rows; ++row) {
        const Vec<T> grad = load(hidden[row] + c) <= 0 ? Vec<T>{} : grad_mean[row] * correction;
        store(hidden[row] + c, grad);
        add_to(by_variable_[row] + c, grad);
        total += grad;
      }
      add_to(by_step_[step] + c, total);
    });
    multiply<T>(features, width, run.rows, {as<T>(in_.x) + run.first * features, 1, features},
                rows_of(hidden), rows_of(grad_weight_), Into::kAdd);
    T* grad_x = as<T>(call_.grad_x) + run.first * features;
    grad_x_.write(grad_x, run.rows, [&](Rows<T> target) {
      multiply<T>(run.rows, features, width, {hidden[0], hidden.stride(), 1}, rows_of(weight_),
                  target);
    });
    for (Index row = 0; row < run.rows; ++row) {
      grad_x[row * features] += grad_mean[row];
      grad_bias_ += grad_mean[row];
    }
  }

  // The slope of softplus is 1 - exp(-softplus).
  void through_softplus(const Run& run) const {
    const Index first = run.first * kSpacings;
    for_each_vector<T>(run.rows * kSpacings, [&](Index i, Index count) {
      const Vec<T> spacing = load(as<T>(call_.spacings) + first + i, count);
      const Vec<T> slope = -expm1(min(Vec<T>{}, static_cast<T>(kLeastSpacing) - spacing));
      store(grad_logits_ + i, slope * load(as<T>(call_.grad_spacings) + first + i, count), count);
    });
    for (Index row = 0; row < run.rows; ++row) {
      std::memcpy(as<T>(call_.grad_logits) + run.first_logit + row * in_.horizon * kSpacings,
                  grad_logits_ + row * kSpacings, kSpacings * sizeof(T));
    }
  }

  const HeadBackward& call_;
  const HeadInputs& in_;
  Hidden<T> hidden_{in_};
  Matrix<T> weight_{in_.width, in_.features};
  Matrix<T> by_variable_{kRun, in_.width}, by_step_{in_.horizon, in_.width};
  Matrix<T> grad_weight_{in_.features, in_.width}, grad_outputs_{1 + kSpacings, in_.width};
  WholeRows<T> grad_x_{kRun, in_.features};
  Scratch<T> grad_logits_{kRun * kSpacings};
  double grad_bias_ = 0;
};

}  // namespace head

template <class T>
void compute(const HeadForward& call, const ThreadPool& pool) {
  const HeadInputs& in = call.in;
  const Matrix<T> to_outputs(in.width, 1 + kSpacings);
  for (Index c = 0; c < in.width; ++c) {
    for (Index k = 0; k < kSpacings; ++k)
      to_outputs[c][k] = as<T>(in.spacings_weight)[k * in.width + c];
    to_outputs[c][kSpacings] = as<T>(in.correction_weight)[c];
  }
  const Partition work(pool, in.samples * in.horizon, head::cost_of_step(in));
  work.run([&](Index, Index begin, Index end) {
    head::Hidden<T> layer(in);
    const Matrix<T> outputs(head::kRun, 1 + kSpacings);
    for (Index time = begin; time < end; ++time) {
      for (Index node = 0; node < in.nodes; node += head::kRun) {
        const head::Run run(in, time / in.horizon, time % in.horizon, node);
        const Matrix<T>& hidden = layer.of(run);
        multiply<T>(run.rows, 1 + kSpacings, in.width, {hidden[0], hidden.stride(), 1},
                    rows_of(to_outputs), rows_of(outputs));
        T* spacings = as<T>(call.spacings) + run.first * kSpacings;
        for (Index row = 0; row < run.rows; ++row) {
          const T* logits = as<T>(in.logits) + run.first_logit + row * in.horizon * kSpacings;
          for (Index k = 0; k < kSpacings; ++k)
            spacings[row * kSpacings + k] = outputs[row][k] + logits[k];
          as<T>(call.mean)[run.first + row] =
              as<T>(in.x)[(run.first + row) * in.features] +
              (outputs[row][kSpacings] + *as<T>(in.correction_bias));
        }
        for_each_vector<T>(run.rows * kSpacings, [&](Index i, Index count) {
          const Vec<T> logit = load(spacings + i, count) - 1;
          store(spacings + i, softplus(logit) + static_cast<T>(kLeastSpacing), count);
        });
      }
    }
  });
}

template <class T>
void compute(const HeadBackward& call, const ThreadPool& pool) {
  const HeadInputs& in = call.in;
  const Partition work(pool, in.samples, 2 * in.horizon * head::cost_of_step(in));
  const SummedOutput<T> weight(call.grad_weight, in.width * in.features, work.tasks());
  const SummedOutput<T> correction(call.grad_correction_weight, in.width, work.tasks());
  const SummedOutput<T> bias(call.grad_correction_bias, 1, work.tasks());
  const SummedOutput<T> spacings(call.grad_spacings_weight, kSpacings * in.width, work.tasks());
  work.run([&](Index task, Index begin, Index end) {
    head::Backward<T> backward(call);
    for (Index sample = begin; sample < end; ++sample) backward.add_sample(sample);
    backward.store_sums(weight.part(task), correction.part(task), bias.part(task),
                        spacings.part(task));
  });
  weight.finish();
  correction.finish();
  bias.finish();
  spacings.finish();
}

}  // namespace torch_ginar::kernels::cpu::TORCH_GINAR_ISA
