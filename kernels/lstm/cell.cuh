// One unit of one sample at one step, forward and backward: all but the product with the recurrent weights.
// Each loads its operands when it is made, so that they arrive while that product is computed.
#pragma once

#include <bit>
#include <cmath>

#include "assay/kernels/common/dtype.cuh"
#include "assay/kernels/common/optimization_barrier.cuh"
#include "assay/kernels/common/sm80/load_store.cuh"
#include "assay/kernels/lstm/recurrence.cuh"
#include "assay/kernels/lstm/recurrent.hpp"

namespace assay::kernels::lstm::recurrent {

using Four = std::array<float, kGates>;

struct Work {
  Problem problem;
  Operands operands;
  Gradients gradients;
  float* carried;  ///< c, or its gradient. Null if the caller carries the gradient.
  void* last_h;    ///< In the problem's type.
};

ASSAY_HOST_DEVICE inline float squash(bool is_tanh, float x) {
#ifdef __CUDA_ARCH__
  return activate(is_tanh, x);
#else
  return is_tanh ? tanhf(x) : sigmoid(x);
#endif
}

/// Keeps the compiler from putting the value's computation off until its use.
ASSAY_HOST_DEVICE inline float computed_here(float value) {
#ifdef __CUDA_ARCH__
  return __int_as_float(optimization_barrier(__float_as_int(value)));
#else
  return value;
#endif
}

/// `T` is the problem's type. Loaded values keep it until they are used, so that no load waits for another.
template <typename T>
class CellPlace {
 public:
  /// A sample or a unit past the last is never active.
  ASSAY_HOST_DEVICE CellPlace(const Work& work, bool is_backward, int direction, int turn, int sample, int unit)
      : hidden_(static_cast<int>(work.problem.hidden)), unit_(unit) {
    const Problem& problem = work.problem;
    const auto steps = static_cast<int>(problem.steps);
    const auto batch = static_cast<int>(problem.batch);
    const int step = (direction == 1) != is_backward ? steps - 1 - turn : turn;
    int length = sample < batch && unit < hidden_ ? steps : 0;
    int64_t row =
        int64_t{step} * static_cast<int>(problem.step_rows) + int64_t{sample} * static_cast<int>(problem.sample_rows);
    if (problem.is_packed() && length > 0) {
      length = work.operands.lengths[sample];
      row = int64_t{work.operands.first_rows[step]} + sample;
    }
    is_active_ = step < length;
    is_first_ = step == (direction == 0 ? 0 : length - 1);
    is_last_ = step == (direction == 0 ? length - 1 : 0);
    state_ = (int64_t{direction} * batch + sample) * hidden_ + unit;
    by_row_ = (row * static_cast<int>(problem.directions) + direction) * hidden_ + unit;
  }

  /// Brings what a backward cell will load into L2.
  __device__ void prefetch_saved(const Work& work) const {
    if (is_active_) {
      for (int gate = 0; gate < kGates; ++gate) {
        prefetch_l2(gates_at<float>(work.operands.gates, by_row_) + gate * hidden_);
      }
      prefetch_l2(work.operands.cells + by_row_);
      if (work.gradients.output != nullptr) {
        prefetch_l2(static_cast<const T*>(work.gradients.output) + by_row_);
      }
    }
  }

 protected:
  /// The unit's first gate, from its index in a tensor without gates. The others follow `hidden_` apart.
  template <typename Element, typename Data>
  [[nodiscard]] ASSAY_HOST_DEVICE Element* gates_at(Data* data, int64_t index) const {
    return static_cast<Element*>(data) + (kGates * (index - unit_) + unit_);
  }

  ASSAY_HOST_DEVICE static T load_or_zero(const void* data, int64_t index) {
    return data == nullptr ? T{} : static_cast<const T*>(data)[index];
  }

  ASSAY_HOST_DEVICE static void put(void* data, int64_t index, float value) {
    static_cast<T*>(data)[index] = static_cast<T>(value);
  }

  int hidden_;
  int unit_;
  bool is_active_;
  bool is_first_;  ///< In the order of the forward pass.
  bool is_last_;
  int64_t state_;
  int64_t by_row_;
};

/// The sums of both biases.
ASSAY_HOST_DEVICE inline Four biases_of(const Work& work, int direction, int unit) {
  Four sums{};
  for (const void* bias : work.operands.biases[direction]) {
    for (int gate = 0; gate < kGates && bias != nullptr && unit < work.problem.hidden; ++gate) {
      sums[gate] += load_as_float(bias, gate * work.problem.hidden + unit, work.problem.dtype);
    }
  }
  return sums;
}

/// It stands for `Width` adjacent units, which it loads and stores as vectors. The first and the last step's states
/// need no alignment.
template <typename T, int Width = 1>
class ForwardCell : CellPlace<T> {
 public:
  ASSAY_HOST_DEVICE ForwardCell(const Work& work, int direction, int turn, int sample, int unit)
      : CellPlace<T>(work, false, direction, turn, sample, unit) {
    const Operands& operands = work.operands;
    if (!this->is_active_) {
      return;
    }
    for (int gate = 0; gate < kGates; ++gate) {
      gates_[gate] = vector_at<float>(gate_in(operands, gate), 0);
    }
    if (!this->is_first_) {
      c_ = vector_at<float>(work.carried, this->state_);
      last_h_ = operands.cells == nullptr ? Vector<T>{} : vector_at<T>(work.last_h, this->state_);
    } else if (operands.h0 != nullptr) {
      for (int i = 0; i < Width; ++i) {
        c_.of[i] = static_cast<float>(this->load_or_zero(operands.c0, this->state_ + i));
        last_h_.of[i] = this->load_or_zero(operands.h0, this->state_ + i);
        for (int gate = 0; gate < kGates; ++gate) {
          gates_[gate].of[i] +=
              this->template gates_at<const float>(operands.first_gates, this->state_)[gate * this->hidden_ + i];
        }
      }
    }
  }

  /// Returns the h of unit `i`, or 0 if the sample has no such step. So a sample's first step finds no recurrent share.
  ASSAY_HOST_DEVICE float advance(const Four& recurrent, int i = 0) {
    for (int gate = 0; gate < kGates; ++gate) {
      gates_[gate].of[i] = squash(gate == 2, gates_[gate].of[i] + recurrent[gate]);
    }
    new_c_.of[i] = gates_[1].of[i] * c_.of[i] + gates_[0].of[i] * gates_[2].of[i];
    const float h = this->is_active_ ? gates_[3].of[i] * squash(true, new_c_.of[i]) : 0;
    h_.of[i] = static_cast<T>(h);
    return h;
  }

  ASSAY_HOST_DEVICE void store(const Work& work) const {
    const Operands& operands = work.operands;
    if (!this->is_active_) {
      return;
    }
    put_vector(work.carried, this->state_, new_c_);
    put_vector(operands.output, this->by_row_, h_);
    for (int i = 0; i < Width && this->is_last_; ++i) {
      static_cast<T*>(operands.h_n)[this->state_ + i] = h_.of[i];
      this->put(operands.c_n, this->state_ + i, new_c_.of[i]);
    }
    if (operands.cells != nullptr) {
      put_vector(work.last_h, this->state_, h_);
      for (int gate = 0; gate < kGates; ++gate) {
        put_vector(gate_in(operands, gate), 0, gates_[gate]);
      }
      put_vector(operands.cells, this->by_row_, c_);
      put_vector(operands.previous, this->by_row_, last_h_);
    }
  }

 private:
  template <typename Element>
  struct alignas(Width * sizeof(Element)) Vector {
    Element of[Width];
  };

  template <typename Element>
  ASSAY_HOST_DEVICE static Vector<Element> vector_at(const void* data, int64_t index) {
    return *reinterpret_cast<const Vector<Element>*>(static_cast<const Element*>(data) + index);
  }

  /// As one word, since the compiler splits the store of a struct.
  template <typename Element>
  ASSAY_HOST_DEVICE static void put_vector(void* data, int64_t index, const Vector<Element>& vector) {
    Element* target = static_cast<Element*>(data) + index;
    if constexpr (Width == 1) {
      *target = vector.of[0];
    } else {
      using Word = std::conditional_t<sizeof(vector) == sizeof(uint64_t), uint64_t, uint32_t>;
      *reinterpret_cast<Word*>(target) = std::bit_cast<Word>(vector);
    }
  }

  [[nodiscard]] ASSAY_HOST_DEVICE float* gate_in(const Operands& operands, int gate) const {
    return this->template gates_at<float>(operands.gates, this->by_row_) + gate * this->hidden_;
  }

  std::array<Vector<float>, kGates> gates_{};
  Vector<float> c_{};
  Vector<T> last_h_{};
  Vector<float> new_c_{};
  Vector<T> h_{};
};

template <typename T>
class BackwardCell : CellPlace<T> {
 public:
  ASSAY_HOST_DEVICE BackwardCell(const Work& work, int direction, int turn, int sample, int unit)
      : CellPlace<T>(work, true, direction, turn, sample, unit) {
    const Gradients& gradients = work.gradients;
    if (!this->is_active_) {
      return;
    }
    for (int gate = 0; gate < kGates; ++gate) {
      gates_[gate] = this->template gates_at<float>(work.operands.gates, this->by_row_)[gate * this->hidden_];
    }
    c_ = work.operands.cells[this->by_row_];
    of_output_ = this->load_or_zero(gradients.output, this->by_row_);
    if (this->is_last_) {
      of_h_n_ = static_cast<float>(this->load_or_zero(gradients.h_n, this->state_));
      of_c_ = static_cast<float>(this->load_or_zero(gradients.c_n, this->state_));
    } else if (work.carried != nullptr) {
      of_c_ = work.carried[this->state_];
    }
  }

  /// All that does not need the step after. It turns the gates into their slopes.
  ASSAY_HOST_DEVICE void prepare() {
    const auto [input, forget, cell, output] = gates_;
    const float squashed = squash(true, forget * c_ + input * cell);
    forget_ = forget;
    from_outside_ = static_cast<float>(of_output_) + of_h_n_;
    from_h_to_c_ = computed_here(output * (1 - squashed * squashed));
    gates_ = {computed_here(cell * input * (1 - input)), computed_here(c_ * forget * (1 - forget)),
              computed_here(input * (1 - cell * cell)), computed_here(squashed * output * (1 - output))};
  }

  /// These two hand on the gradient of c, where the work has no memory for it.
  ASSAY_HOST_DEVICE void take_over(float of_c) { of_c_ = this->is_active_ && !this->is_last_ ? of_c : of_c_; }
  [[nodiscard]] ASSAY_HOST_DEVICE float carried() const { return of_c_; }

  /// After `prepare`. Returns the gates' gradients, or zeros if the sample has no such step.
  ASSAY_HOST_DEVICE Four advance(float recurrent) {
    const float of_h = this->is_active_ ? from_outside_ + recurrent : 0;
    const float of_c = of_c_ + of_h * from_h_to_c_;
    of_c_ = of_c * forget_;
    gates_ = {of_c * gates_[0], of_c * gates_[1], of_c * gates_[2], of_h * gates_[3]};
    return gates_;
  }

  ASSAY_HOST_DEVICE void store(const Work& work) const {
    const Gradients& gradients = work.gradients;
    if (!this->is_active_) {
      return;
    }
    if (work.carried != nullptr) {
      work.carried[this->state_] = of_c_;
    }
    store_gates(this->template gates_at<T>(gradients.gates, this->by_row_));
    if (this->is_first_ && gradients.c0 != nullptr) {
      this->put(gradients.c0, this->state_, of_c_);
      store_gates(this->template gates_at<T>(gradients.first_gates, this->state_));
    }
  }

 private:
  ASSAY_HOST_DEVICE void store_gates(T* first) const {
    for (int gate = 0; gate < kGates; ++gate) {
      first[gate * this->hidden_] = static_cast<T>(gates_[gate]);
    }
  }

  Four gates_{};
  float c_ = 0;
  T of_output_{};
  float of_h_n_ = 0;
  float of_c_ = 0;
  float from_outside_ = 0;
  float forget_ = 0;
  float from_h_to_c_ = 0;
};

/// An estimate for one step. Nothing if the grid path cannot serve.
std::optional<double> grid_microseconds(const Plan& plan);
int64_t grid_workspace_bytes(const Plan& plan);
void run_grid(const Plan& plan, const Operands& operands, const Gradients& gradients, cudaStream_t stream);

bool backward_clusters_pay(const Problem& problem, const Target& target);
void run_clusters_backward(const Plan& plan, const Operands& operands, const Gradients& gradients, cudaStream_t stream);

}  // namespace assay::kernels::lstm::recurrent
