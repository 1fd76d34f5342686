#include "assay/harness/base/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <iostream>

namespace assay {
namespace {

using Clock = std::chrono::steady_clock;

struct Progress {
  std::string item;
  std::function<void(const std::string&)> sink;
  Clock::time_point last_shown = Clock::now();
  bool terminal = isatty(STDERR_FILENO) != 0;
  bool line_open = false;
};

Progress& progress() {
  static Progress state;
  return state;
}

size_t terminal_columns() {
  winsize size{};
  return ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

void begin_progress(const std::string& item) { progress().item = item; }

void report_progress(const std::string& step) {
  using std::chrono_literals::operator""ms;
  Progress& state = progress();
  if (state.sink) {
    state.sink(step);
    return;
  }
  if (state.item.empty() || Clock::now() - state.last_shown < (state.terminal ? 100ms : 5000ms)) {
    return;
  }
  state.last_shown = Clock::now();
  const std::string line = state.item + ": " + step;
  if (state.terminal) {
    std::cerr << "\r\033[K" << line.substr(0, terminal_columns() - 1) << std::flush;
    state.line_open = true;
  } else {
    std::cerr << "  ... " << line << '\n';
  }
}

void clear_progress() {
  Progress& state = progress();
  if (state.line_open) {
    std::cerr << "\r\033[K" << std::flush;
    state.line_open = false;
  }
  state.last_shown = Clock::now();
}

void redirect_progress(std::function<void(const std::string&)> sink) { progress().sink = std::move(sink); }

}  // namespace assay
