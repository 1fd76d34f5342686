#pragma once

#include "assay/harness/golden/hdf5/hdf5_file.hpp"
