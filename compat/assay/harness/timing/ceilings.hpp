#pragma once

#include "assay/harness/bench/ceilings.hpp"
