#include <array>
#include <assay/kernels/max_pool3d/max_pool3d.hpp>
#include <iostream>

int main() {
  namespace pool = assay::kernels::max_pool3d;
  const std::array<float, 4> x{1, 7, -3, -2};
  std::array<float, 2> y{};
  const pool::Problem problem{.width = {.size = 4, .kernel = 2, .stride = 2}};
  pool::run(pool::make_plan(problem, assay::kernels::Target::cpu()), x.data(), y.data(), nullptr, nullptr);
  std::cout << y[0] << ' ' << y[1] << '\n';
}
