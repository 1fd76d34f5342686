#pragma once

#include "assay/harness/bench/tf32_scope.hpp"
