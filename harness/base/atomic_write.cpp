#include "assay/harness/base/atomic_write.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <memory>
#include <random>

#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

namespace fs = std::filesystem;

void check_errno(bool succeeded, const fs::path& path) {
  if (!succeeded) {
    const std::string cause = std::generic_category().message(errno);
    throw InvalidArgument("cannot write " + path.string() + ": " + cause);
  }
}

/// The file that `path` stands for: writing goes through a link, not over it.
fs::path prepare_target(const fs::path& path) {
  require(!path.empty(), "cannot write a file without a name");
  std::error_code error;
  const fs::path target = fs::weakly_canonical(fs::absolute(path), error);
  if (!error) {
    fs::create_directories(target.parent_path(), error);
  }
  require(!error, "cannot write ", path.string(), ": ", error.message());
  require(!fs::exists(target) || fs::is_regular_file(target), "cannot write ", path.string(),
          ": it is not a plain file");
  return target;
}

}  // namespace

void require_writable(const fs::path& path) {
  check_errno(access(prepare_target(path).parent_path().c_str(), W_OK) == 0, path);
}

void write_atomically(const fs::path& path, std::span<const std::byte> contents) {
  const auto check = [&path](bool succeeded) { check_errno(succeeded, path); };
  const fs::path target = prepare_target(path);
  const fs::path draft =
      target.parent_path() / concat('.', target.filename().string(), '.', std::random_device()(), ".tmp");
  const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  check(file >= 0);
  const std::shared_ptr<void> clean_up(nullptr, [&](void* /*nothing*/) {
    close(file);
    unlink(draft.c_str());
  });
  while (!contents.empty()) {
    const ssize_t written = write(file, contents.data(), contents.size());
    check(written >= 0 || errno == EINTR);
    contents = contents.subspan(std::max<ssize_t>(written, 0));
  }
  check(fsync(file) == 0);
  check(rename(draft.c_str(), target.c_str()) == 0);
}

}  // namespace assay
