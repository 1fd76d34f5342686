// It is frozen: see ../README.md.
#pragma once

#include <array>

/// Is only compiled: its kernels name every primitive, and compute nothing sensible.
void launch_primitives(const float* x, float* y);

std::array<float, 2> apply_linear_on_host();
