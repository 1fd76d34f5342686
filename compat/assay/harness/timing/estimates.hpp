#pragma once

#include "assay/harness/bench/estimates.hpp"
