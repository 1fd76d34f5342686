#pragma once

#include "assay/harness/golden/cases.hpp"
