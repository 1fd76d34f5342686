#include "assay/harness/verdict/gather.hpp"

#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>

#include <algorithm>

#include "assay/harness/core/device.hpp"
#include "assay/harness/verdict/gpu_sums.hpp"

namespace assay {
namespace {

constexpr int64_t kPieceElements = int64_t{1} << 22;

/// A GPU is waited for twice a piece. One that holds a large truth has room for larger pieces too.
int64_t piece_elements_for(const at::Tensor& truth) {
  return truth.is_cuda() ? std::clamp(truth.numel() / 4, kPieceElements, 4 * kPieceElements) : kPieceElements;
}

/// A box of the output that starts at `origin`.
struct Piece {
  Shape origin;
  at::Tensor actual;
  at::Tensor truth;
  at::Tensor noise;
  at::Tensor may_be_nonfinite;
  at::Tensor slack;

  template <typename Change>
  [[nodiscard]] Piece changed(const Change& change) const {
    const auto part = [&](const at::Tensor& tensor) { return tensor.defined() ? change(tensor) : tensor; };
    return {origin, part(actual), part(truth), part(noise), part(may_be_nonfinite), part(slack)};
  }

  [[nodiscard]] Piece narrow(int64_t axis, int64_t first, int64_t count) const {
    Piece piece = changed([&](const at::Tensor& tensor) { return tensor.narrow(axis, first, count); });
    piece.origin[axis] += first;
    return piece;
  }
};

/// Where the actual values equal the truth, as their type can hold it.
at::Tensor exactly_equal(const Piece& piece, Precision precision) {
  const at::ScalarType dtype = piece.actual.scalar_type();
  if (!piece.actual.is_floating_point()) {
    return (dtype == at::kBool ? bits_of(piece.actual) : piece.actual).to(at::kLong).eq(piece.truth);
  }
  if (c10::isFloat8Type(dtype)) {
    const at::Tensor actual = piece.actual.to(at::kDouble);
    const at::Tensor held = piece.truth.to(dtype).to(at::kDouble);
    return actual.eq(held) | (actual.isnan() & held.isnan());
  }
  const at::Tensor held = piece.truth.to(dtype);
  at::Tensor equal = piece.actual.eq(held) | (piece.actual.isnan() & held.isnan());
  if (!stores_halves(precision)) {
    return equal;
  }
  return equal | piece.actual.eq(piece.truth.to(precision == Precision::kFp16 ? at::kHalf : at::kBFloat16).to(dtype));
}

/// A tensor's elements in row-major order, or a null pointer if it is undefined.
template <typename Element>
class Plain {
 public:
  explicit Plain(const at::Tensor& tensor)
      : tensor_(tensor.defined() ? tensor.to(c10::CppTypeToScalarType<Element>::value).resolve_neg().contiguous()
                                 : tensor) {}

  [[nodiscard]] const Element* data() const { return tensor_.defined() ? tensor_.const_data_ptr<Element>() : nullptr; }

 private:
  at::Tensor tensor_;
};

void measure(const Piece& piece, const Rule& rule, StatisticsTally& tally) {
  const Bound bound = piece.truth.is_floating_point() && rule.tolerance
                          ? Bound::kTolerance
                          : (piece.noise.defined() ? Bound::kNoise : Bound::kEquality);
  const at::Tensor matches = bound == Bound::kEquality ? exactly_equal(piece, rule.precision) : at::Tensor();
  if (matches.defined() && !piece.slack.defined() && matches.all().item<bool>()) {
    return;
  }
  const Plain<double> actual(piece.actual);
  const Plain<double> truth(piece.truth);
  const Plain<double> noise(piece.noise);
  const Plain<uint8_t> lenient(piece.may_be_nonfinite);
  const Plain<uint8_t> equal(matches);
  const Plain<double> slack(piece.slack);
  const Comparands values{bound,         rule.tolerance.value_or(Tolerance{}),
                          actual.data(), truth.data(),
                          noise.data(),  lenient.data(),
                          equal.data(),  slack.data()};
  const Box box(piece.origin, piece.truth.sizes().vec());
  const at::Device device = piece.truth.device();
  if (!device.is_cuda()) {
    tally.add(box, sum_box(box, values));
    return;
  }
  const c10::DeviceGuard guard(device);
  const at::Tensor workspace = at::empty({gpu_sums_workspace_bytes(box)}, at::device(device).dtype(at::kByte));
  tally.add(box, sum_box_on_gpu(box, values, workspace.data_ptr(), queue_of(device).stream));
}

/// Halves the outermost axis that can be split, so that every piece is contiguous in row-major order.
// NOLINTNEXTLINE(misc-no-recursion): as deep as the logarithm of the size
void measure_in_pieces(const Piece& piece, int64_t most, const Rule& rule, at::Device device, StatisticsTally& tally) {
  if (piece.truth.numel() <= most) {
    measure(piece.changed([device](const at::Tensor& tensor) { return tensor.to(device); }), rule, tally);
    return;
  }
  int64_t axis = 0;
  while (piece.truth.size(axis) == 1) {
    ++axis;
  }
  const int64_t half = piece.truth.size(axis) / 2;
  measure_in_pieces(piece.narrow(axis, 0, half), most, rule, device, tally);
  measure_in_pieces(piece.narrow(axis, half, piece.truth.size(axis) - half), most, rule, device, tally);
}

}  // namespace

Statistics gather_statistics(const at::Tensor& actual, const Expected& expected, const Rule& rule,
                             std::optional<at::Device> device) {
  const at::Tensor truth = expected.truth.dim() == 0 ? expected.truth.unsqueeze(0) : expected.truth;
  const Piece whole{Shape(truth.dim(), 0), actual, truth, expected.noise, expected.may_be_nonfinite, expected.slack};
  StatisticsTally tally(truth.sizes().vec());
  // The loops read plain memory, so each tensor must have the truth's shape.
  measure_in_pieces(whole.changed([&truth](const at::Tensor& tensor) { return tensor.expand_as(truth); }),
                    piece_elements_for(truth), rule, device.value_or(truth.device()), tally);
  return std::move(tally).statistics();
}

}  // namespace assay
