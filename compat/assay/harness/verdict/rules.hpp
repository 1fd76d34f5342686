#pragma once

#include "assay/harness/base/rules.hpp"
