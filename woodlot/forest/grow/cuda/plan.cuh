// The state shared by the kernels that grow a batch of trees.
//
// A level's nodes are queued by size. In the first three thread groups one block takes a whole node
// (blocks.cuh); a larger node is cut into tiles for the whole GPU (tiles.cuh).

enum { LANES = 16, CHUNK = 512, SMALL_NODE_ROWS = 512, ALWAYS_SET_DEPTH = 3, MAX_DRAWS = 12 };  // As on the CPU.
enum { GROUP = 16, NO_BIN = 1 << 20, SMALL_WORDS = 256, TILED = 3 };
// Indices into Plan::counters.
enum { QUEUED = 0, TAKEN = 4, CHILDREN = 7, EXTRAS = 8, TILES = 9, SEARCHING = 10, SEGMENTS = 11 };
enum { SEGMENT_COUNT = 64 };

struct Node {
  i64 key;
  double gain;
  int tree, start, size, step;  // Its rows run from `start`, backwards if `step` is -1.
  int words[3];                 // As stored, but a split's child is an index into the next level.
  int extra, extra_size;        // In its level's extras.
  int splits, extras;           // Within its subtree; then, those that precede it in the tree.
  int index;
};

// Up to `tile_rows` rows of one node, and of one class where rows are sorted by class.
struct Tile {
  double minimum, maximum;
  int slot, run, start, size;
  int segment, rank;  // The table segment that holds its rows, and its rank there.
  int left;           // Its rows that go left; then, those of the tiles before it.
};

struct Plan {
  const unsigned char* cells;
  i64 row_bytes;
  const Column* columns;
  i64 features;
  i64 max_bins;
  i64 rows;
  const int* targets;
  i64 numbers;
  i64 classes;  // 0 for a number or two classes.
  const float* weights;
  const float* class_weights;
  const int* by_class;
  const i64* draw_levels;
  const i64* draw_keys;
  const int* takes_all;
  int* drawn;
  i64 trees;
  i64 max_depth;
  i64 min_leaf_rows;
  i64 tried_feature_count;
  int* samples;  // For each tree, `stride` apart: rows, targets, weights, and numbers' low halves.
  int* moved;
  i64 fields;
  i64 stride;
  i64 depth;
  Node* level;
  Node* next;
  i64 count;
  const int* queue;
  int* next_queues;
  i64 queue_capacity;
  i64 thread_group;
  i64 small_rows;
  i64 medium_rows;
  i64 large_rows;
  u64* counters;
  int* extras;
  i64 extras_capacity;
  i64 shared_words;  // Of shared memory, for histograms.
  int* global_memory;        // Each block's, or each tiled node's, global memory.
  i64 global_words;
  i64 histogram_words;
  Tile* tiles;
  int* tile_order;
  double* partials;
  unsigned* marks;
  i64 tile_rows;
  i64 round;
  const i64* tree_starts;  // For each tree: its first split and its first extra in the output.
  int* out_words;
  int* out_extras;
  int* split_features;
  double* split_gains;
  double* gains;
};

struct Totals {
  double weight, mean, deviation_scale, noise, unit;
  float weight_scale, moment_scale;
  int int_weight;  // The weight, in the integer units that histograms add.
  int runs;  // Classes present; 0 for a number or two classes.
};

// A node's rows, or a run of them.
struct Rows : Totals {
  const int* first;
  i64 stride;
  int size, step;
  bool numbers, has_lows, counted;

  DEVICE int field(int which, int i) const { return first[which * stride + i * step]; }
  DEVICE int row(int i) const { return field(0, i); }
  DEVICE float label(int i) const { return __int_as_float(field(1, i)); }
  DEVICE float get_weight(int i) const { return __int_as_float(field(2, i)); }
  DEVICE double value(int i) const {
    return numbers ? __hiloint2double(field(1, i), has_lows ? field(3, i) : 0) : label(i);
  }
  DEVICE float moment(int i) const {
    return (numbers ? (float)((value(i) - mean) * deviation_scale) : label(i) - (float)mean) * get_weight(i);
  }
  DEVICE float scaled(int i) const { return fmaxf(get_weight(i) * weight_scale, 1.f); }
  // A histogram has a plane for each lane, and one more if rows are counted.
  DEVICE int lanes() const { return runs ? runs : 2; }
  DEVICE int planes() const { return lanes() + counted; }
  DEVICE Rows part(int start, int rows) const {
    Rows subset = *this;
    subset.first += start * step, subset.size = rows;
    return subset;
  }
};

DEVICE Rows get_rows(const Plan& plan, const Node& node, const Totals& totals) {
  const int* first = plan.samples + node.tree * plan.fields * plan.stride + node.start;
  return {totals, first, plan.stride, node.size, node.step, plan.numbers != 0, plan.fields > 3, plan.min_leaf_rows > 1};
}

DEVICE const unsigned char* get_cells(const Plan& plan, int row) { return plan.cells + row * plan.row_bytes; }

struct Scratch {
  double* run_weights;
  int *run_ends, *run_by_label, *sums;
  float* fractions;
  int* permutation;
  i64* ranking;
  int *sides, *reordered, *histograms;
};

// `scratch.py` sizes `global_memory` to match. The small arrays use `shared_memory` if they fit.
DEVICE Scratch divide_scratch(const Plan& plan, int* global_memory, int* shared_memory) {
  int lanes = plan.classes + 2, small_words = (6 * lanes + plan.features + 1) & -2;
  int* small = shared_memory && small_words <= SMALL_WORDS ? shared_memory : global_memory;
  i64* ranking = (i64*)(global_memory + small_words);
  int *sides = (int*)(ranking + plan.max_bins), *reordered = sides + plan.max_bins / 32 + 1;
  return {(double*)small, small + 2 * lanes, small + 3 * lanes, small + 4 * lanes, (float*)small + 5 * lanes,
          small + 6 * lanes, ranking, sides, reordered, reordered + (lanes + 1) * plan.max_bins};
}

struct Split { float score; int cut, flags; };

// The features drawn together, and the best split so far.
struct Search {
  Column columns[GROUP];
  int features[GROUP];
  int starts[GROUP];  // The bins of the features before it; -1 where no histogram is needed.
  Split missing_left[GROUP], missing_right[GROUP];
  int count, bins, drawn, remaining_tries, unsplittable_count, best_feature;
  Split best;
};
