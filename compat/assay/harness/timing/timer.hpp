#pragma once

#include "assay/harness/bench/timer.hpp"
