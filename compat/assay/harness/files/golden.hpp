#pragma once

#include "assay/harness/golden/golden.hpp"
