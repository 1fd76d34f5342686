#pragma once

#include "assay/harness/golden/raw/elements.hpp"
