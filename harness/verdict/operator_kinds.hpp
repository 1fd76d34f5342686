// What the shaker knows about LibTorch's operators: where each one rounds, and how long its sums are.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

namespace assay::shaking {

enum class Kind : uint8_t {
  kProduct,              ///< Arguments 0 and 1 are matrix operands.
  kAddedProduct,         ///< Arguments 1 and 2 are.
  kConvolution,          ///< Arguments 0 and 1 are, and the weight gives the length of the sum.
  kSum,                  ///< Sums over argument 0: reductions and norms.
  kSoftmax,              ///< Sums over values that it computes itself.
  kSaturating,           ///< Results that come from a sum with 1, whose error is absolute.
  kRecurrentCell,        ///< Fuses saturating functions.
  kConvolutionGradient,  ///< Arguments 0 to 2 are operands.
  kGradientSum,          ///< Sums over argument 0, which is an upstream gradient, along rows or columns.
  kSoftmaxGradient,      ///< The same, where argument 1 is the softmax.
  kOrder,                ///< Sorts argument 0, and leaves the order of equal values open.
};

/// Null for an operator of none of these kinds.
const Kind* kind_of(const std::string& operator_name);

bool is_product(const Kind* kind);

/// Whether the operator adds to one of its operands, element by element.
bool accumulates(std::string_view operator_name);

/// Whether its results are computed, and so would be rounded. Those of a selection, a copy or a view are not.
bool rounds_results(const c10::OperatorHandle& op, const Kind* kind);

/// The arguments of one intercepted call.
struct Arguments {
  const c10::FunctionSchema& schema;
  c10::IValue* values;

  [[nodiscard]] const c10::IValue* named(const char* name) const {
    const std::optional<int> index = schema.argumentIndexWithName(name);
    return index && !values[*index].isNone() ? &values[*index] : nullptr;
  }
};

/// Terms in each sum that the call computes.
int64_t sum_length(Kind kind, const Arguments& arguments);

/// Whether it subtracts a statistic of argument 0 from that argument, as norms and softmax do.
bool centres_its_input(Kind kind, const Arguments& arguments);

}  // namespace assay::shaking
