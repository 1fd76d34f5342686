#pragma once

#include "assay/harness/verdict/gather.hpp"
