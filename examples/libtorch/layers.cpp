// Inference through 200 small layers in libtorch, with NVTX ranges.
//
// The fault: requests go through one at a time, so one thread spends its time starting tiny ops.
// With --fixed, all 16 requests of a step go through as one batch.

#include <ATen/ATen.h>
#include <ATen/record_function.h>
#include <c10/core/InferenceMode.h>
#include <nvtx3/nvToolsExt.h>

#include <chrono>
#include <iostream>
#include <string>
#include <vector>

constexpr int kLayers = 200, kWidth = 16, kRequests = 16, kWarmup = 3, kSteps = 10;

struct Range {
  explicit Range(const char* name) { nvtxRangePushA(name); }
  ~Range() { nvtxRangePop(); }
};

// Gives each libtorch op on this thread a range, so that the report can name ops.
// The ops that an op calls get none: they are many, and each range costs time.
thread_local int depth = 0;
void name_ops() {
  at::addThreadLocalCallback(at::RecordFunctionCallback(
      [](const at::RecordFunction& op) -> std::unique_ptr<at::ObserverContext> {
        if (depth++ == 0) nvtxRangePushA(op.name());
        return nullptr;
      },
      [](const at::RecordFunction&, at::ObserverContext*) {
        if (--depth == 0) nvtxRangePop();
      }));
}

int main(int argc, char** argv) {
  const bool fixed = argc > 1 && std::string(argv[1]) == "--fixed";
  const at::Device device = at::hasCUDA() ? at::kCUDA : at::kCPU;
  c10::InferenceMode inference;
  at::manual_seed(0);

  std::vector<at::Tensor> weights;
  for (int layer = 0; layer < kLayers; ++layer) weights.push_back(at::randn({kWidth, kWidth}, device) / 3);
  const at::Tensor requests = at::randn({kRequests, kWidth}, device);

  float total = 0;
  const auto step = [&] {
    for (at::Tensor x : requests.split(fixed ? kRequests : 1)) {
      Range forward("forward");
      for (const at::Tensor& weight : weights) x = at::tanh(at::mm(x, weight));
      total += x.sum().item<float>();
    }
  };

  for (int i = 0; i < kWarmup; ++i) step();
  name_ops();
  const auto began = std::chrono::steady_clock::now();
  for (int i = 0; i < kSteps; ++i) {
    Range mark("whyidle.step");
    step();
  }
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - began;
  std::cout << took.count() / kSteps << " ms a step (sum " << total << ")\n";
}
