#include "assay/harness/cli/python_file.hpp"

#include <ATen/ops/empty.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "assay/harness/checks/channel.hpp"
#include "assay/harness/core/provenance.hpp"

namespace assay::cli {
namespace {

std::string python_program() {
  // A wheel has no assay-python. Its launcher names its own interpreter.
  const char* launchers = std::getenv("ASSAY_COMMAND_PYTHON");
  return launchers != nullptr ? launchers : (library_folder().parent_path() / "bin" / "assay-python").string();
}

class PythonFile final : public TensorFile {
 public:
  PythonFile(const std::filesystem::path& path, int64_t byte_limit) : path_(path.string()), byte_limit_(byte_limit) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
      fail("cannot make a socket: " + std::generic_category().message(errno));
    }
    channel_ = std::make_unique<detail::Channel>(ends[0]);
    const detail::Channel theirs(ends[1]);
    start_reader(ends[1]);
  }
  ~PythonFile() override {
    kill(process_, SIGKILL);
    waitpid(process_, nullptr, 0);
  }
  PythonFile(const PythonFile&) = delete;
  PythonFile& operator=(const PythonFile&) = delete;

  [[nodiscard]] std::vector<std::string> names() const override { return ask(nlohmann::json::object()).at("names"); }

  [[nodiscard]] StoredTensor open(const std::string& name) const override {
    if (const std::vector<std::string> present = names(); std::ranges::count(present, name) == 0) {
      fail(concat(name, " does not exist; the file holds ", list_datasets(present)));
    }
    const nlohmann::json reply = ask({{"name", name}});
    const at::ScalarType dtype = type_of(name, reply.at("dtype"));
    require_within_limit(path_ + ": " + name, reply.at("bytes"), byte_limit_);
    const auto read_box = [this, name, dtype](const Shape& origin, const Shape& extent) {
      at::Tensor values = at::empty(extent, dtype);
      std::ignore = ask({{"name", name}, {"origin", origin}, {"extent", extent}});
      require_alive(channel_->receive_bytes({static_cast<char*>(values.data_ptr()), values.nbytes()}));
      return values;
    };
    return {reply.at("shape"), dtype, read_box};
  }

 private:
  void start_reader(int socket) {
    // -m would import modules from the working folder, where they may have come along with a stranger's file.
    std::array<std::string, 4> words{python_program(), "-c",
                                     "import sys; sys.path = [p for p in sys.path if p]; import assay._tensor_files as "
                                     "files; files.serve(sys.argv[1])",
                                     path_};
    const std::array<char*, 5> arguments{words[0].data(), words[1].data(), words[2].data(), words[3].data(), nullptr};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, socket, STDIN_FILENO);
    const int error = posix_spawn(&process_, arguments[0], &actions, nullptr, arguments.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    if (error != 0) {
      fail(concat("reading it needs ", words[0], ": ", std::generic_category().message(error)));
    }
  }

  [[nodiscard]] nlohmann::json ask(const nlohmann::json& question) const {
    channel_->send_line(question.dump() + "\n");
    std::string line;
    require_alive(channel_->receive(line, /*timeout_ms=*/-1) == detail::Channel::Event::kLine);
    nlohmann::json reply = nlohmann::json::parse(line);
    if (reply.contains("error")) {
      fail(reply.at("error"));
    }
    return reply;
  }

  [[nodiscard]] at::ScalarType type_of(const std::string& name, const std::string& dtype) const {
    if (dtype.starts_with("complex")) {
      return dtype == "complex64" ? at::kComplexFloat : at::kComplexDouble;
    }
    try {
      return parse_dtype(dtype);
    } catch (const InvalidArgument& error) {
      fail(concat(name, ": ", error.what()));
    }
  }

  void require_alive(bool answered) const {
    if (!answered) {
      fail("the Python process that reads it has ended early; memory may have run out");
    }
  }

  [[noreturn]] void fail(const std::string& cause) const { throw InvalidArgument(path_ + ": " + cause); }

  std::string path_;
  int64_t byte_limit_;
  std::unique_ptr<detail::Channel> channel_;
  pid_t process_ = 0;
};

}  // namespace

bool is_python_file(const std::filesystem::path& path) {
  constexpr std::array<std::string_view, 5> kEndings{".npy", ".npz", ".safetensors", ".pt", ".pth"};
  std::string ending = path.extension();
  std::ranges::transform(ending, ending.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return std::ranges::count(kEndings, ending) > 0;
}

std::unique_ptr<TensorFile> open_python_file(const std::filesystem::path& path, int64_t byte_limit) {
  return std::make_unique<PythonFile>(path, byte_limit);
}

}  // namespace assay::cli
