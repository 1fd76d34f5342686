#pragma once

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <span>
#include <string>

namespace assay::detail {

/// One end of a socket that carries lines.
class Channel {
 public:
  enum class Event : uint8_t { kLine, kClosed, kTimedOut };

  explicit Channel(int socket) : socket_(socket) {}
  ~Channel() { close(socket_); }
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;

  /// If the other end is gone, the next `receive` says so.
  void send_line(std::string_view line) const {
    while (!line.empty()) {
      const ssize_t sent = send(socket_, line.data(), line.size(), MSG_NOSIGNAL);
      if (sent < 0 && errno != EINTR) {
        return;
      }
      line.remove_prefix(std::max<ssize_t>(sent, 0));
    }
  }

  Event receive(std::string& line, int timeout_ms) {
    while (pending_.find('\n') == std::string::npos) {
      pollfd watched{.fd = socket_, .events = POLLIN, .revents = 0};
      const int ready = poll(&watched, 1, timeout_ms);
      if (ready == 0) {
        return Event::kTimedOut;
      }
      std::array<char, 4096> chunk{};
      const ssize_t count = ready < 0 ? -1 : read(socket_, chunk.data(), chunk.size());
      if (count == 0 || (count < 0 && errno != EINTR)) {
        return Event::kClosed;
      }
      pending_.append(chunk.data(), std::max<ssize_t>(count, 0));
    }
    line = pending_.substr(0, pending_.find('\n'));
    pending_.erase(0, line.size() + 1);
    return Event::kLine;
  }

  /// Fills `bytes` with what follows the last line. False if the other end is gone first.
  bool receive_bytes(std::span<char> bytes) {
    const size_t waiting = pending_.copy(bytes.data(), bytes.size());
    pending_.erase(0, waiting);
    for (bytes = bytes.subspan(waiting); !bytes.empty();) {
      const ssize_t count = read(socket_, bytes.data(), bytes.size());
      if (count == 0 || (count < 0 && errno != EINTR)) {
        return false;
      }
      bytes = bytes.subspan(std::max<ssize_t>(count, 0));
    }
    return true;
  }

 private:
  int socket_;
  std::string pending_;
};

}  // namespace assay::detail
