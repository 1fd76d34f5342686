// The operators and candidates that are linked into the running program.
#pragma once

#include "assay/harness/spec/spec.hpp"

namespace assay {

/// An object of this type at namespace scope adds an operator, or further candidates for one, to the program.
class Registration {
 public:
  explicit Registration(Spec (*make_spec)()) noexcept;
  Registration(const char* operator_name, std::vector<Candidate> (*make_candidates)()) noexcept;
};

/// All registered operators, sorted by name.
const std::vector<Spec>& specs();

const Spec& find_spec(std::string_view name);

/// For a baseline that exists only at run time, such as one written in Python. Call it before any benchmark starts.
void add_baseline(std::string_view operator_name, Baseline baseline);

}  // namespace assay
