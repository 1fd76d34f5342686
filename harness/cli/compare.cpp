#include <iostream>

#include "assay/harness/base/names.hpp"
#include "assay/harness/cli/options.hpp"
#include "assay/harness/golden/golden.hpp"
#include "assay/harness/golden/hdf5_reader.hpp"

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
  switch (dtype) {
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

/// Files get their types from whatever language wrote them, so only the values count. A conversion that would turn a
/// wrong value into a right one, as 2.5 into 2, is not made, and the verdict then names the type.
at::Tensor as_type(const at::Tensor& actual, at::ScalarType dtype) {
  const at::Tensor converted = actual.to(dtype);
  return at::isFloatingType(dtype) || converted.to(at::kDouble).equal(actual.to(at::kDouble)) ? converted : actual;
}

class Comparer {
 public:
  explicit Comparer(const Options& options)
      : options_(options),
        actual_source_(Source::parse(options.actual)),
        expected_source_(Source::parse(options.expected)),
        actual_(actual_source_.file, options.byte_limit),
        expected_(expected_source_.file, options.byte_limit) {}

  int run() {
    require(options_.precisions.size() <= 1, "compare takes one --precision");
    if (is_golden(actual_)) {
      read_golden(actual_);  // For its checksums.
    }
    if (!is_golden(expected_) || !compare_with_golden(read_golden(expected_))) {
      require(options_.precisions.empty(),
              "--precision needs a golden's output; for plain datasets give --atol and --rtol");
      compare_plain();
    }
    return failed_ ? kFailed : kPassed;
  }

 private:
  /// The dataset of ACTUAL that stands for `name`: the one asked for, one of that name, or the only one.
  [[nodiscard]] std::string find_actual(const std::string& name, const std::vector<std::string>& usual_places,
                                        size_t wanted) const {
    if (!actual_source_.dataset.empty()) {
      return actual_source_.dataset;
    }
    const std::vector<std::string> present = actual_.datasets();
    if (const auto usual = std::ranges::find_first_of(usual_places, present); usual != usual_places.end()) {
      return *usual;
    }
    std::vector<std::string> matches;
    std::ranges::copy_if(present, std::back_inserter(matches),
                         [&name](const std::string& dataset) { return dataset.ends_with("/" + name); });
    if (wanted == 1 && (matches.size() == 1 || present.size() == 1)) {
      return matches.empty() ? present[0] : matches[0];
    }
    return usual_places[0];  // Reading it fails, and lists what there is.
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
    for (const Expected& output : outputs) {
      const std::string group = "/outputs/" + output.name;
      const std::string dataset =
          find_actual(output.name, {"/" + output.name, group, group + "/actual", group + "/truth"}, outputs.size());
      rule.tolerance = tolerance_of(options_);
      const std::string how = rule.tolerance ? "" : concat(", at ", name_of(precision));
      report(dataset, as_type(actual_.read(dataset), output.dtype), output, rule,
             how + (output.positions.defined() ? concat(", on ", output.positions.numel(), " samples") : ""));
    }
    return true;
  }

  void compare_plain() {
    std::vector<std::string> datasets{expected_source_.dataset};
    if (expected_source_.dataset.empty()) {
      datasets = expected_.datasets();
      if (datasets.empty()) {
        expected_.fail("the file holds no dataset of numbers");
      }
      if (!actual_source_.dataset.empty() && datasets.size() > 1) {
        datasets = {actual_source_.dataset};
      }
    }
    for (const std::string& dataset : datasets) {
      const at::Tensor truth = expected_.read(dataset);
      const std::string found = find_actual(dataset.substr(dataset.rfind('/') + 1), {dataset}, datasets.size());
      const at::Tensor actual = actual_.read(found);

      // The coarser of the two types sets the default.
      const Tolerance fallback =
          std::max(default_tolerance(actual.scalar_type()), default_tolerance(truth.scalar_type()),
                   [](Tolerance a, Tolerance b) { return a.rtol < b.rtol; });
      const std::optional<Tolerance> given = tolerance_of(options_, fallback);
      const bool whole = !given && !actual.is_floating_point() && !truth.is_floating_point();
      // As int64, the upper half of uint64 would pass for negative numbers.
      const auto wraps = [](const at::Tensor& values) {
        return values.scalar_type() == at::kUInt64 && bits_of(values).lt(0).any().item<bool>();
      };
      const at::ScalarType dtype = whole && wraps(actual) == wraps(truth) ? at::kLong : at::kDouble;
      const Tolerance tolerance = given.value_or(fallback);
      report(found, actual.to(dtype),
             {.name = dataset, .shape = truth.sizes().vec(), .dtype = dtype, .truth = truth.to(dtype)},
             {.tolerance = tolerance},
             whole ? ", exactly" : concat(", with atol ", tolerance.atol, " and rtol ", tolerance.rtol));
    }
  }

  void report(const std::string& dataset, const at::Tensor& actual, const Expected& expected, const Rule& rule,
              const std::string& how) {
    const Verdict verdict = judge(actual, expected, rule);
    failed_ = failed_ || verdict.grade != Grade::kPass;
    const char* trouble = verdict.grade == Grade::kFail ? "FAILED " : "INCONCLUSIVE ";
    std::cout << (verdict.grade == Grade::kPass ? "passed " : trouble) << dataset << how << '\n'
              << indented(verdict.describe());
    if (actual.sizes() != at::IntArrayRef(expected.shape) &&
        std::ranges::equal(actual.sizes(), Shape(expected.shape.rbegin(), expected.shape.rend()))) {
      std::cout << indented(
          "the axes are reversed, as MATLAB, Julia and Fortran store them: permute them before saving");
    }
  }

  const Options& options_;
  Source actual_source_;
  Source expected_source_;
  Hdf5Reader actual_;
  Hdf5Reader expected_;
  bool failed_ = false;
};

}  // namespace

int compare(const Options& options) { return Comparer(options).run(); }

}  // namespace assay::cli
