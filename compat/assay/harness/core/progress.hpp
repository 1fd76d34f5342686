#pragma once

#include "assay/harness/base/progress.hpp"
