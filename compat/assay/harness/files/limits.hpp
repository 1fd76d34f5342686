#pragma once

#include "assay/harness/golden/hdf5/limits.hpp"
