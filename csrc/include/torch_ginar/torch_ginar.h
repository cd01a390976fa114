#pragma once

#include "torch_ginar/backend.h"
#include "torch_ginar/checkpoint.h"
#include "torch_ginar/forecaster.h"
#include "torch_ginar/models.h"
#include "torch_ginar/nn.h"
#include "torch_ginar/opencl.h"
#include "torch_ginar/opencl_tensors.h"
#include "torch_ginar/ops.h"
#include "torch_ginar/published.h"
