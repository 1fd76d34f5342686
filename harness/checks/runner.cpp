#include "assay/harness/checks/runner.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>

#include "assay/harness/base/duration.hpp"
#include "assay/harness/base/progress.hpp"
#include "assay/harness/checks/channel.hpp"
#include "assay/harness/checks/protocol.hpp"
#include "assay/harness/core/device.hpp"
#include "assay/kernels/common/error.hpp"

namespace assay {
namespace {

using detail::Channel;
using Seconds = std::chrono::duration<double>;

constexpr const char* kWorkerVariable = "ASSAY_WORKER_SOCKET";
/// Loading LibTorch and starting CUDA are not the candidate's time.
constexpr Seconds kStartTimeout = std::chrono::minutes(5);
constexpr const char* kStarting = "starting";
constexpr int kForever = -1;

void check_system(int error, const char* action) {
  if (error != 0) {
    throw std::system_error(error, std::generic_category(), action);
  }
}

std::string describe_exit(int status) {
  return WIFSIGNALED(status) ? concat("signal ", WTERMSIG(status), " (", strsignal(WTERMSIG(status)), ")")
                             : concat("exit code ", WEXITSTATUS(status));
}

}  // namespace

class Runner::Worker {
 public:
  Worker() {
    std::array<int, 2> ends{};
    check_system(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) == 0 ? 0 : errno, "making a socket");
    channel_ = std::make_unique<Channel>(ends[0]);
    const Channel theirs(ends[1]);
    fcntl(ends[1], F_SETFD, 0);

    std::string variable = concat(kWorkerVariable, '=', ends[1]);
    std::vector<char*> environment{variable.data()};
    for (char** entry = environ; *entry != nullptr; ++entry) {
      environment.push_back(*entry);
    }
    environment.push_back(nullptr);
    std::string program = std::filesystem::read_symlink("/proc/self/exe");
    const std::array<char*, 2> arguments{program.data(), nullptr};
    check_system(posix_spawn(&process_, "/proc/self/exe", nullptr, nullptr, arguments.data(), environment.data()),
                 "starting a worker process");
  }
  ~Worker() { stop(); }
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  Finished run(const Check& check, Seconds timeout) {
    channel_->send_line(encode(check));
    std::string step = kStarting;
    while (true) {
      const Seconds limit = step == kStarting ? std::max(timeout, kStartTimeout) : timeout;
      std::string line;
      const Channel::Event event = channel_->receive(line, static_cast<int>(std::min(limit.count() * 1e3, 2e9)));
      if (event != Channel::Event::kLine) {
        const int status = stop();
        if (event == Channel::Event::kClosed && WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL) {
          const std::string report = concat("killed while ", step, ", as the system does when it is out of memory");
          return {.outcome = {.status = Status::kUnusable, .report = report}, .worker_spent = true};
        }
        const std::string report = event == Channel::Event::kTimedOut
                                       ? concat("timed out after ", limit.count(), " s while ", step)
                                       : concat("crashed with ", describe_exit(status), " while ", step);
        return {.outcome = {.status = Status::kFailed, .report = report}, .worker_spent = true};
      }
      auto reply = decode_reply(line);
      if (auto* finished = std::get_if<Finished>(&reply)) {
        return std::move(*finished);
      }
      step = std::get<Step>(reply).text;
      report_progress(step);
    }
  }

  [[nodiscard]] bool has_ended() const { return process_ == 0; }

 private:
  /// Returns the wait status. A worker that is already dying keeps the status of its own death.
  int stop() {
    int status = 0;
    if (process_ > 0) {
      kill(process_, SIGKILL);
      while (waitpid(process_, &status, 0) < 0 && errno == EINTR) {
      }
      process_ = 0;
    }
    return status;
  }

  pid_t process_ = 0;
  std::unique_ptr<Channel> channel_;
};

RunnerOptions RunnerOptions::from_environment() {
  RunnerOptions options{.in_process = environment_flag("ASSAY_IN_PROCESS")};
  if (const char* text = std::getenv("ASSAY_TIMEOUT")) {
    options.timeout = parse_duration(text, "ASSAY_TIMEOUT");
  }
  return options;
}

Runner::Runner(RunnerOptions options) : options_(options) {}

Runner::~Runner() = default;

Outcome Runner::run(const Check& check) {
  if (options_.in_process) {
    return run_check(check);
  }
  require(std::getenv(kWorkerVariable) == nullptr, "main must begin with assay::serve_if_worker()");
  bool crashed = false;
  const auto run_in_worker = [&](const Check& job) {
    if (!worker_) {
      worker_ = std::make_unique<Worker>();
    }
    Finished finished = worker_->run(job, options_.timeout);
    crashed = worker_->has_ended() && finished.outcome.status == Status::kFailed;
    if (finished.worker_spent) {
      worker_.reset();
    }
    return std::move(finished.outcome);
  };
  Outcome outcome = run_in_worker(check);
  if (!crashed || check.save_folder.empty()) {
    return outcome;
  }
  Check to_save = check;
  to_save.crash_to_save = outcome.report;
  return run_in_worker(to_save);
}

void serve_if_worker() {
  const char* socket = std::getenv(kWorkerVariable);
  if (socket == nullptr) {
    return;
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const auto descriptor = static_cast<int>(std::strtol(socket, nullptr, 10));
  fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  Channel channel(descriptor);
  redirect_progress([&channel](const std::string& step) { channel.send_line(encode(Step{step})); });
  for (std::string line; channel.receive(line, kForever) == Channel::Event::kLine;) {
    const Check check = decode_check(line);
    Finished finished{.outcome = run_check(check)};
    finished.worker_spent = check.device == at::kCUDA && !why_no_gpu() && gpu_context_lost();
    std::ignore = std::fflush(nullptr);
    channel.send_line(encode(finished));
  }
  std::_Exit(0);
}

}  // namespace assay
