#pragma once

#include "assay/harness/golden/hdf5_writer.hpp"
