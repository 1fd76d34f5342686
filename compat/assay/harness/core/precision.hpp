#pragma once

#include "assay/harness/base/precision.hpp"
