#pragma once

#include "assay/harness/bench/benchmarks.hpp"
