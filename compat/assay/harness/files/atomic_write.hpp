#pragma once

#include "assay/harness/base/atomic_write.hpp"
