#pragma once

#include "assay/harness/bench/contest.hpp"
