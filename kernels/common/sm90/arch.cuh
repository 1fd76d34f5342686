// ASSAY_HOPPER guards device code that needs sm_90a. Target::is_hopper is the host's side of the same test.
#pragma once

// The host pass sees the code too, so that it is checked there.
#if defined(__CUDA_ARCH_FEAT_SM90_ALL) || !defined(__CUDA_ARCH__)
#define ASSAY_HOPPER
#endif
