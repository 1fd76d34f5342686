#pragma once

#include "assay/harness/base/diagnosis.hpp"
