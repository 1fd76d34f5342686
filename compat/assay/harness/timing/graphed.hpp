#pragma once

#include "assay/harness/bench/graphed.hpp"
