#include "assay/harness/base/precision.hpp"

#include "assay/harness/base/names.hpp"

namespace assay {
namespace {

constexpr auto kPrecisions = names_of<Precision>("precision", {
                                                                  {Precision::kExact, "exact"},
                                                                  {Precision::kFp32, "fp32"},
                                                                  {Precision::kTf32, "tf32"},
                                                                  {Precision::kFp16, "fp16"},
                                                                  {Precision::kBf16, "bf16"},
                                                              });

}  // namespace

std::string name_of(Precision precision) { return kPrecisions.name(precision); }

Precision parse_precision(std::string_view name) { return kPrecisions.parse(name); }

extern "C" const char* assay_precision_names() {
  static const std::string names = join(kAllPrecisions, " ", [](Precision precision) { return name_of(precision); });
  return names.c_str();
}

}  // namespace assay
