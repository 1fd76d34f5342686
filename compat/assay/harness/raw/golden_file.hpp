#pragma once

#include "assay/harness/golden/raw/golden_file.hpp"
