#pragma once

#include "assay/harness/base/table.hpp"
