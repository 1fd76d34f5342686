#include <fnmatch.h>

#include <iostream>
#include <set>

#include "assay/harness/base/names.hpp"
#include "assay/harness/cli/options.hpp"
#include "assay/harness/cli/pieces.hpp"
#include "assay/harness/cli/tensor_file.hpp"

namespace assay::cli {
namespace {

/// FILE or FILE:DATASET.
struct Source {
  std::string file;
  std::string dataset;  ///< Absolute, or empty.

  /// A file name may hold a colon too, so the longest beginning that names a file wins.
  static Source parse(const std::string& text) {
    std::error_code ignored;
    size_t colon = text.size();
    while (colon != std::string::npos && colon > 0 && !std::filesystem::exists(text.substr(0, colon), ignored)) {
      colon = text.rfind(':', colon - 1);
    }
    if (colon == std::string::npos || colon == 0) {
      colon = std::min(text.rfind(":/"), text.size());
    }
    const std::string dataset = colon < text.size() ? text.substr(colon + 1) : "";
    return {.file = text.substr(0, colon), .dataset = dataset.empty() || dataset[0] == '/' ? dataset : "/" + dataset};
  }
};

/// The defaults of torch.testing.assert_close. Whole numbers must be equal.
Tolerance default_tolerance(at::ScalarType dtype) {
  switch (c10::toRealValueType(dtype)) {
    case at::kDouble:
      return {.atol = 1e-7, .rtol = 1e-7};
    case at::kFloat:
      return {.atol = 1e-5, .rtol = 1.3e-6};
    case at::kHalf:
      return {.atol = 1e-5, .rtol = 1e-3};
    case at::kBFloat16:
      return {.atol = 1e-5, .rtol = 1.6e-2};
    default:
      return {};
  }
}

class Comparer {
 public:
  explicit Comparer(const Options& options)
      : options_(options),
        actual_source_(Source::parse(options.actual)),
        expected_source_(Source::parse(options.expected)),
        actual_(open_tensor_file(actual_source_.file, options.byte_limit)),
        expected_(open_tensor_file(expected_source_.file, options.byte_limit)),
        actual_names_(actual_->names()) {}

  int run() {
    require(options_.precisions.size() <= 1, "compare takes one --precision");
    std::ignore = tolerance_of(options_);  // A bad one is refused once, and not for each dataset.
    std::ignore = actual_->golden();       // For its checksums.
    if (const std::optional<Golden> golden = expected_->golden(); !golden || !compare_with_golden(*golden)) {
      require(options_.precisions.empty(),
              "--precision needs a golden's output; for plain datasets give --atol and --rtol");
      compare_plain();
    }
    if (incomplete_) {
      if (!compared_.empty()) {
        std::cout << "Some datasets were not compared. --ignore NAME leaves one out.\n";
      }
      return kBadInput;
    }
    require(!compared_.empty(), "nothing was compared: --ignore leaves out every dataset");
    return failed_ ? kFailed : kPassed;
  }

 private:
  /// The dataset of ACTUAL that stands for `name`: the one asked for, one of that name, or the only one.
  [[nodiscard]] std::string find_actual(const std::string& name, const std::vector<std::string>& usual_places,
                                        size_t wanted) const {
    if (!actual_source_.dataset.empty()) {
      return actual_source_.dataset;
    }
    if (const auto usual = std::ranges::find_first_of(usual_places, actual_names_); usual != usual_places.end()) {
      return *usual;
    }
    if (wanted == 1) {
      const std::vector<std::string> present = without_ignored(actual_->tensor_names());
      std::vector<std::string> matches;
      std::ranges::copy_if(present, std::back_inserter(matches),
                           [&name](const std::string& dataset) { return dataset.ends_with("/" + name); });
      if (matches.size() == 1 || present.size() == 1) {
        return matches.empty() ? present[0] : matches[0];
      }
    }
    return usual_places[0];  // Reading it fails, and lists what there is.
  }

  /// A pattern that matches a group covers all that is in it.
  [[nodiscard]] bool is_ignored(const std::string& dataset) const {
    return std::ranges::any_of(options_.ignored, [&dataset](const std::string& pattern) {
      return fnmatch((pattern.starts_with('/') ? pattern : "/" + pattern).c_str(), dataset.c_str(), FNM_LEADING_DIR) ==
             0;
    });
  }

  [[nodiscard]] std::vector<std::string> without_ignored(std::vector<std::string> datasets) const {
    std::erase_if(datasets, [this](const std::string& dataset) { return is_ignored(dataset); });
    return datasets;
  }

  /// False if EXPECTED names a dataset of the golden that is not an output.
  bool compare_with_golden(const Golden& golden) {
    const Precision precision =
        options_.precisions.empty() ? golden.precisions.at(0) : parse_precision(options_.precisions[0]);
    std::vector<Expected> outputs = golden.expected_at(precision);
    const auto keep_named = [&outputs](const auto& is_named) {
      const bool any = std::ranges::any_of(outputs, is_named);
      std::erase_if(outputs, [&](const Expected& output) { return any && !is_named(output); });
      return any;
    };
    const std::string& asked = expected_source_.dataset;
    if (!asked.empty() && !keep_named([&asked](const Expected& output) {
          return asked == "/" + output.name || asked == "/outputs/" + output.name ||
                 asked == "/outputs/" + output.name + "/truth";
        })) {
      return false;
    }
    if (!actual_source_.dataset.empty() && outputs.size() > 1) {
      require(
          keep_named([this](const Expected& output) { return actual_source_.dataset.ends_with("/" + output.name); }),
          "the golden has the outputs ", join(outputs, ", ", &Expected::name), "; choose one, as in ",
          expected_source_.file, ":/outputs/", outputs[0].name);
    }

    Rule rule = golden.rule_at(precision);
    rule.tolerance = tolerance_of(options_);
    for (const Expected& output : outputs) {
      if (is_ignored("/" + output.name)) {
        std::cout << "ignored /" << output.name << '\n';
        continue;
      }
      const std::string group = "/outputs/" + output.name;
      const std::string dataset =
          find_actual(output.name, {"/" + output.name, group, group + "/actual", group + "/truth"}, outputs.size());
      const std::string how = rule.tolerance ? "" : concat(", at ", name_of(precision));
      report(dataset, how + (output.positions.defined() ? concat(", on ", output.positions.numel(), " samples") : ""),
             compare_output(actual_->open(dataset), output, rule));
    }
    return true;
  }

  [[nodiscard]] std::vector<std::string> plain_datasets() const {
    if (!expected_source_.dataset.empty()) {
      return {expected_source_.dataset};
    }
    std::vector<std::string> all = expected_->names();
    require(!all.empty(), expected_source_.file, ": the file holds no dataset");
    if (actual_source_.dataset.empty()) {
      return all;
    }
    const std::vector<std::string> tensors = all.size() == 1 ? all : expected_->tensor_names();
    return tensors.size() == 1 ? tensors : std::vector{actual_source_.dataset};
  }

  void compare_plain() {
    const std::vector<std::string> datasets = plain_datasets();
    const size_t wanted = without_ignored(datasets).size();
    for (const std::string& dataset : datasets) {
      if (is_ignored(dataset)) {
        std::cout << "ignored " << dataset << '\n';
        continue;
      }
      try {
        compare_dataset(dataset, wanted);
      } catch (const InvalidArgument& error) {
        incomplete_ = true;
        std::cout.flush();
        std::cerr << "assay: not compared: " << error.what() << '\n';
      }
    }
    if (actual_source_.dataset.empty() && expected_source_.dataset.empty()) {
      mention_extra_datasets();
    }
  }

  void compare_dataset(const std::string& dataset, size_t wanted) {
    const StoredTensor expected = expected_->open(dataset);
    const std::string found = find_actual(dataset.substr(dataset.rfind('/') + 1), {dataset}, wanted);
    const StoredTensor actual = actual_->open(found);

    // The coarser of the two types sets the default.
    const Tolerance fallback = std::max(default_tolerance(actual.dtype), default_tolerance(expected.dtype),
                                        [](Tolerance a, Tolerance b) { return a.rtol < b.rtol; });
    const std::optional<Tolerance> given = tolerance_of(options_, fallback);
    const Tolerance tolerance = given.value_or(fallback);
    const bool whole = !given && at::isIntegralType(actual.dtype, /*includeBool=*/true) &&
                       at::isIntegralType(expected.dtype, /*includeBool=*/true);
    report(found, whole ? ", exactly" : concat(", with atol ", tolerance.atol, " and rtol ", tolerance.rtol),
           compare_elements(dataset, actual, expected, whole ? std::nullopt : std::optional(tolerance)));
  }

  void mention_extra_datasets() const {
    std::set<std::string> known = compared_;
    std::ranges::copy(expected_->names(), std::inserter(known, known.end()));
    std::vector<std::string> extra = actual_names_;
    std::erase_if(extra, [&known](const std::string& name) { return known.contains(name); });
    if (!extra.empty()) {
      std::cout << "only in " << actual_source_.file << ": " << list_datasets(extra) << '\n';
    }
  }

  void report(const std::string& dataset, const std::string& how, const Comparison& comparison) {
    compared_.insert(dataset);
    failed_ = failed_ || comparison.grade != Grade::kPass;
    const char* trouble = comparison.grade == Grade::kFail ? "FAILED " : "INCONCLUSIVE ";
    std::cout << (comparison.grade == Grade::kPass ? "passed " : trouble) << dataset << how << '\n'
              << indented(comparison.text);
  }

  const Options& options_;
  Source actual_source_;
  Source expected_source_;
  std::unique_ptr<TensorFile> actual_;
  std::unique_ptr<TensorFile> expected_;
  std::vector<std::string> actual_names_;
  std::set<std::string> compared_;  ///< Datasets of ACTUAL.
  bool failed_ = false;
  bool incomplete_ = false;
};

}  // namespace

int compare(const Options& options) { return Comparer(options).run(); }

}  // namespace assay::cli
