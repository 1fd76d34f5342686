#pragma once

#include "assay/harness/base/names.hpp"
