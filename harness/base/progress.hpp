// Tells a waiting person, or a supervising process, what long work is doing.
#pragma once

#include <functional>
#include <string>

namespace assay {

/// Names the item that the steps to come belong to, such as "[3/40] max_pool3d/headline".
void begin_progress(const std::string& item);

/// Names the current step. A terminal shows it on one line of standard error; a log gets a line every few seconds.
void report_progress(const std::string& step);

/// Clears the terminal's progress line, before other output.
void clear_progress();

/// Sends steps to `sink` instead.
void redirect_progress(std::function<void(const std::string&)> sink);

}  // namespace assay
