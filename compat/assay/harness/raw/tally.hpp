#pragma once

#include "assay/harness/golden/raw/tally.hpp"
