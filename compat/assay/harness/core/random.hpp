#pragma once

#include "assay/harness/base/random.hpp"
