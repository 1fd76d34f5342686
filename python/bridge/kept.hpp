#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "assay/kernels/common/error.hpp"

namespace assay::bridge {

/// Objects that Python holds by number.
template <typename Object>
class Kept {
 public:
  static int64_t add(std::shared_ptr<Object> object) {
    const std::scoped_lock lock(table().mutex);
    table().objects[++table().count] = std::move(object);
    return table().count;
  }

  static std::shared_ptr<Object> at(int64_t handle) {
    const std::scoped_lock lock(table().mutex);
    require(table().objects.contains(handle), "nothing is kept under ", handle);
    return table().objects.at(handle);
  }

  static void release(int64_t handle) {
    const std::scoped_lock lock(table().mutex);
    table().objects.erase(handle);
  }

 private:
  struct Table {
    std::mutex mutex;
    int64_t count = 0;
    std::map<int64_t, std::shared_ptr<Object>> objects;
  };

  /// Never destroyed: at exit, LibTorch's allocator may go first.
  static Table& table() {
    static auto& all = *new Table();
    return all;
  }
};

}  // namespace assay::bridge
