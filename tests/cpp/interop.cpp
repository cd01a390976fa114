// Prints the largest error after a kernel of its own has run between two of our operators.
#define CL_TARGET_OPENCL_VERSION 120
#include <ATen/ops/randn.h>
#include <CL/cl.h>
#include <torch_ginar/opencl_tensors.h>
#include <torch_ginar/ops.h>

#include <iostream>

namespace {

namespace opencl = torch_ginar::opencl;

at::Tensor tripled(const at::Tensor& x) {
  const char* source =
      "__kernel void triple(__global const float* x, __global float* y) {"
      "  y[get_global_id(0)] = 3 * x[get_global_id(0)]; }";
  cl_program program = clCreateProgramWithSource(opencl::context(), 1, &source, nullptr, nullptr);
  clBuildProgram(program, 0, nullptr, "", nullptr, nullptr);
  cl_kernel kernel = clCreateKernel(program, "triple", nullptr);
  cl_mem ours = opencl::buffer_of(x);
  cl_mem own = clCreateBuffer(opencl::context(), CL_MEM_READ_WRITE, x.nbytes(), nullptr, nullptr);
  clSetKernelArg(kernel, 0, sizeof(cl_mem), static_cast<const void*>(&ours));
  clSetKernelArg(kernel, 1, sizeof(cl_mem), static_cast<const void*>(&own));
  const size_t count = x.numel();
  clEnqueueNDRangeKernel(opencl::queue(), kernel, 1, nullptr, &count, nullptr, 0, nullptr, nullptr);
  at::Tensor result = opencl::from_buffer(own, x.sizes(), at::kFloat);
  clReleaseMemObject(own);
  clReleaseKernel(kernel);
  clReleaseProgram(program);
  return result;
}

}  // namespace

int main() {
  try {
    using torch_ginar::local_softmax;
    const at::Tensor x = at::randn({50, 7});
    const at::Tensor found = local_softmax(tripled(local_softmax(x.to(opencl::device()))));
    std::cout << found.cpu().sub(x.softmax(-1).mul(3).softmax(-1)).abs().max().item<float>()
              << '\n';
  } catch (const std::exception& error) {
    std::cout << error.what() << '\n';
  }
}
