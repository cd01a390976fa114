#include "csrc/layers/scnn/graph.h"

#include <ATen/ATen.h>

#include "csrc/dispatch/operator.h"

namespace torch_ginar {
namespace {

at::Tensor off_diagonal(const c10::SymInt& nodes, const at::Tensor& like) {
  return at::eye_symint(nodes, like.options().dtype(at::kBool)).logical_not();
}

class SimilarityGraph final : public Operator {
 public:
  SimilarityGraph()
      : Operator({.name = "_similarity_graph",
                  .call = kernels::kKindOf<kernels::SimilarityForward>,
                  .inputs = "Tensor embedding",
                  .outputs = {"graph"}}) {}

  [[nodiscard]] std::vector<Shape> check(const Arguments& arguments) const override {
    const at::Tensor embedding = arguments.tensor("embedding");
    arguments.require(embedding.dim() == 2, "embedding must be [N, G], got shape ",
                      embedding.sym_sizes());
    return {{embedding.sym_size(0), embedding.sym_size(0)}};
  }

  [[nodiscard]] Tensors reference(const Arguments& arguments) const override {
    const at::Tensor embedding = arguments.tensor("embedding");
    return {local_softmax(embedding.mm(embedding.t()),
                          off_diagonal(embedding.sym_size(0), embedding), -1, {},
                          arguments.backend())};
  }

  void forward(Session& session, const Arguments& arguments,
               const Targets& results) const override {
    session.run(kernels::SimilarityForward{.in = inputs(session, arguments),
                                           .graph = session.write(results["graph"])});
  }

  void backward(Session& session, const Arguments& arguments,
                const Targets& gradients) const override {
    session.run(
        kernels::SimilarityBackward{.in = inputs(session, arguments),
                                    .grad_graph = session.read(arguments.tensor("grad_graph")),
                                    .grad_embedding = session.write(gradients["embedding"])});
  }

 private:
  static kernels::SimilarityInputs inputs(Session& session, const Arguments& arguments) {
    const at::Tensor embedding = arguments.tensor("embedding");
    return {.nodes = embedding.size(0),
            .rank = embedding.size(1),
            .embedding = session.read(embedding)};
  }
};

const c10::OperatorHandle kSimilarityGraph = register_operator(std::make_unique<SimilarityGraph>());

}  // namespace

at::Tensor coevolving_graph(const OptionalTensor& embedding, const at::Tensor& x, int64_t nodes,
                            std::string_view backend) {
  return embedding ? call_operator(kSimilarityGraph, {*embedding, backend})[0]
                   : off_diagonal(nodes, x).to(x.scalar_type());
}

}  // namespace torch_ginar
