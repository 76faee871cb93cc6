// Binning and inference as one module. Their results equal the CPU's in every bit.
//
// Each kernel takes one struct whose fields are all 8 bytes, one to a line. `compiler.py` reads
// their names from the source, so the host cannot disagree about them.

#include "kernels/cuda/common.cuh"
#include "trees/binning/bin.cuh"
#include "trees/inference/vote.cuh"
