// torch.compile calls operators with Python's lock held, and a nested backward pass cannot run so.
// This library does not link to Python, whose module tells it how to let go of that lock.
#pragma once

#include <functional>

namespace torch_ginar {

using Unlocker = void (*)(const std::function<void()>& work);

void set_python_unlocker(Unlocker unlocker);
void run_without_python_lock(const std::function<void()>& work);

}  // namespace torch_ginar
