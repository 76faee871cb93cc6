// The forest's grower as one module. Its results equal those of grow/cpu in every bit: histograms
// add integers, and the few float sums run in the CPU's order.

#include "kernels/cuda/common.cuh"
#include "forest/grow/cuda/plan.cuh"
#include "forest/grow/cuda/sums.cuh"
#include "forest/grow/cuda/histograms.cuh"
#include "forest/grow/cuda/search.cuh"
#include "forest/grow/cuda/outcome.cuh"
#include "forest/grow/cuda/blocks.cuh"
#include "forest/grow/cuda/tiles.cuh"
#include "forest/grow/cuda/trees.cuh"
