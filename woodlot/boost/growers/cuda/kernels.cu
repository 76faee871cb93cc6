// The boosting grower as one module. Its results equal those of boost/kernels in every bit.
//
// The kernels form a state machine whose state is `Progress`. One step launches process_rows,
// build_histograms, search_splits and select_splits, and grows the current tree by one split batch.
// A kernel returns at once if the current phase has no work for it, so the host enqueues the same
// steps again and again without knowing where one tree ends and the next begins.

#include "kernels/cuda/common.cuh"
#include "kernels/cuda/elementary.cuh"
#include "boost/growers/cuda/state.cuh"
#include "boost/growers/cuda/scheduling.cuh"
#include "boost/growers/cuda/losses.cuh"
#include "boost/growers/cuda/scores.cuh"
#include "boost/growers/cuda/rows.cuh"
#include "boost/growers/cuda/histograms.cuh"
#include "boost/growers/cuda/search.cuh"
#include "boost/growers/cuda/quantiles.cuh"
#include "boost/growers/cuda/trees.cuh"
#include "boost/growers/cuda/selection.cuh"
