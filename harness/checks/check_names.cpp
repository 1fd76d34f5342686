// How a check is named and rerun.
#include <cstdlib>
#include <iomanip>

#include "assay/harness/base/names.hpp"
#include "assay/harness/checks/check.hpp"
#include "assay/harness/core/device.hpp"
#include "assay/harness/golden/cases.hpp"

namespace assay {
namespace {

std::filesystem::path& rerun_program() {
  // A wheel's program runs only through its launcher, which names itself so.
  const char* launcher = std::getenv("ASSAY_COMMAND");
  static std::filesystem::path program =
      launcher != nullptr ? launcher : std::filesystem::read_symlink("/proc/self/exe");
  return program;
}

std::string shell_word(const std::string& word) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 ||
           std::string_view("_-+=.,/:@").find(static_cast<char>(letter)) != std::string::npos;
  };
  if (std::ranges::all_of(word, is_plain)) {
    return word;
  }
  std::string quoted = "'";
  for (const char letter : word) {
    quoted += letter == '\'' ? std::string("'\\''") : std::string(1, letter);
  }
  return quoted + "'";
}

}  // namespace

void set_rerun_program(const std::filesystem::path& program) { rerun_program() = program; }

std::string golden_write_command(const Check& check) {
  return concat(shell_word(rerun_program().string()), " golden write ", check.operator_name);
}

std::string Check::problem_name() const {
  return case_name.empty() ? operator_name + " " + params.to_string() : operator_name + "/" + case_name;
}

std::string Check::variant_name() const {
  return concat(family, '/', name_of(precision), '/', name_of(device), '/', candidate.empty() ? "reference" : candidate,
                golden.empty() ? "/live" : "/golden");
}

std::string Check::rerun_command() const {
  std::vector<std::string> words{rerun_program().string()};
  const auto add = [&words](const auto&... more) { (words.push_back(concat(std::setprecision(15), more)), ...); };
  const std::filesystem::path folder = golden.parent_path().parent_path();
  const bool own_golden = !case_name.empty() && golden == golden_path(folder, operator_name, case_name);
  if (candidate.empty()) {
    add("golden", "verify", problem_name());
  } else if (!golden.empty() && !own_golden) {
    add("check", "--replay", golden.string());
  } else if (case_name.empty()) {
    add("check", operator_name);
    for (const auto& [name, value] : params.entries()) {
      add(concat(name, '=', value));
    }
  } else {
    add("check", problem_name());
  }
  if (own_golden && folder != default_golden_folder()) {
    add("--golden-dir", folder.string());
  }
  add("--device", name_of(device));
  if (candidate.empty()) {
    return join(words, " ", shell_word);
  }

  add("--candidate", candidate, "--precision", name_of(precision));
  if (golden.empty()) {
    add("--family", family, "--seed", seed);
  } else if (own_golden) {
    add("--golden");
  }
  if (layout != Layout::kContiguous) {
    add("--layout", name_of(layout));
  }
  if (tolerance) {
    add("--atol", tolerance->atol, "--rtol", tolerance->rtol);
  }
  if (guarding != Guarding::kGuarded) {
    add(guarding == Guarding::kBare ? "--bare" : "--no-guards");
  }
  return join(words, " ", shell_word);
}

}  // namespace assay
