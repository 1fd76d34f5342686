#pragma once

#include "assay/harness/base/shape.hpp"
