// Sends binned rows down trees, and adds the leaves' votes as `averaged/vote.py` does.

enum { TREES_PER_THREAD = 4, STAGED_BYTES = 64 };
constexpr double VOTE = 1ll << 40, ROUNDER = 3ll << 51;

// A node in one load. A split's `test` is its cell's offset and its flags; a leaf's is -1, and
// its value is in `cut`, or, as a float64, in `cut` and `left`.
struct alignas(16) Step {
  int test, cut, left;
  unsigned mask;
};

struct Voting {
  const int* words;
  const int* extras;
  const i64* starts;  // For each tree, and once more: its first node and its first extra.
  Step* steps;
  i64 trees;
  const Column* columns;
  i64 classes;  // 0 where a leaf holds one value.
  i64 digits;
  i64 outputs;  // Trees add to this many sets of digits in rotation.
  const unsigned char* cells;
  i64 row_bytes;
  i64 rows;
  const i64* row_numbers;  // If given, a tree votes only on rows that it did not draw.
  const i64* draw_keys;
  i64 draw_level;
  int* tree_counts;
  u64* votes;
};

// One padding step before each tree puts every pair of siblings in one 32-byte sector.
DEVICE Step* get_steps(const Voting& job, i64 tree) { return job.steps + job.starts[2 * tree] + tree + 1; }

// One block per tree.
KERNEL pack_trees(const Voting job) {
  i64 tree = blockIdx.x, first = job.starts[2 * tree], nodes = job.starts[2 * tree + 2] - first;
  const int* extras = job.extras + job.starts[2 * tree + 1];
  for (i64 node = threadIdx.x; node < nodes; node += blockDim.x) {
    const int* words = job.words + 3 * (first + node);
    Step step = {-1, words[1], 0, 0};
    if (words[0] >= 0) {
      Column column = job.columns[words[0] >> FLAG_BITS];
      step = {column.offset << FLAG_BITS | (words[0] & 3), words[1], words[2], column.mask};
    } else if (job.digits) {
      step.cut = extras[words[1]], step.left = extras[words[1] + 1];
    }
    get_steps(job, tree)[node] = step;
  }
}

DEVICE u64 as_vote(int bits) { return (i64)((double)__int_as_float(bits) * VOTE); }

DEVICE void add_votes(const Voting& job, i64 first_tree, const Step (&leaves)[TREES_PER_THREAD],
                      const bool (&is_voting)[TREES_PER_THREAD], u64* votes) {
  if (job.digits) {
    double remainders[TREES_PER_THREAD];
#pragma unroll
    for (int k = 0; k < TREES_PER_THREAD; k++)
      remainders[k] = is_voting[k] ? __hiloint2double(leaves[k].left, leaves[k].cut) : 0;
    for (int digit = 0; digit < job.digits; digit++) {
      u64 sum = 0;
#pragma unroll
      for (int k = 0; k < TREES_PER_THREAD; k++) {
        double scaled = remainders[k] * VOTE, rounded = scaled + ROUNDER;
        sum += __double_as_longlong(rounded) - __double_as_longlong(ROUNDER);
        remainders[k] = scaled - (rounded - ROUNDER);
        if (job.outputs > 1) {
          atomicAdd(votes + (unsigned)(first_tree + k) % (unsigned)job.outputs * job.digits + digit, sum);
          sum = 0;
        }
      }
      if (job.outputs == 1) atomicAdd(votes + digit, sum);
    }
    return;
  }
  u64 sum = 0;
#pragma unroll
  for (int k = 0; k < TREES_PER_THREAD; k++) {
    if (!is_voting[k]) continue;
    int leaf = leaves[k].cut;
    if (!job.classes) {
      sum += as_vote(leaf);
    } else if (leaf < job.classes) {
      atomicAdd(votes + leaf, (u64)VOTE);
    } else {
      const int* fractions = job.extras + job.starts[2 * (first_tree + k) + 1] + leaf - job.classes;
      for (int n = 0; n < fractions[0]; n++) atomicAdd(votes + fractions[1 + 2 * n], as_vote(fractions[2 + 2 * n]));
    }
  }
  if (!job.classes) atomicAdd(votes, sum);
}

// A thread traverses several trees for one row, interleaved. Blocks cover all rows before the next
// trees, so that the nodes in use stay in the cache.
KERNEL vote(const Voting job) {
  DYNAMIC_SHARED(staged);
  i64 blocks = (job.rows + blockDim.x - 1) / blockDim.x;
  i64 row = blockIdx.x % blocks * blockDim.x + threadIdx.x;
  i64 first_tree = blockIdx.x / blocks * TREES_PER_THREAD;
  if (row >= job.rows) return;
  const int* cells = (const int*)(job.cells + row * job.row_bytes);
  int cell_stride = 1;
  if (job.row_bytes <= STAGED_BYTES) {  // In a bank of the thread's own.
    for (int word = 0; word < job.row_bytes / 4; word++) staged[word * blockDim.x + threadIdx.x] = cells[word];
    cells = staged + threadIdx.x, cell_stride = blockDim.x;
  }

  const Step* trees[TREES_PER_THREAD];
  Step current[TREES_PER_THREAD];
  bool is_voting[TREES_PER_THREAD];
  int tree_count = 0;
#pragma unroll
  for (int k = 0; k < TREES_PER_THREAD; k++) {
    is_voting[k] = first_tree + k < job.trees;
    if (is_voting[k] && job.row_numbers)
      is_voting[k] = (hash_counter(job.draw_keys[first_tree + k], job.row_numbers[row]) & 0x7FFFFFFF) < job.draw_level;
    trees[k] = get_steps(job, first_tree + (is_voting[k] ? k : 0));
    current[k] = is_voting[k] ? *trees[k] : Step{-1, 0, 0, 0};
    tree_count += is_voting[k];
  }
  for (bool is_active = true; is_active;) {
    is_active = false;
#pragma unroll
    for (int k = 0; k < TREES_PER_THREAD; k++) {
      Step step = current[k];
      if (step.test < 0) continue;
      int offset = step.test >> FLAG_BITS;
      int bin = (unsigned)cells[(offset >> 2) * cell_stride] >> 8 * (offset & 3) & step.mask;
      int right = bin ? bin > step.cut : step.test & MISSING_RIGHT;
      if (step.test & IS_SET)
        right = job.extras[job.starts[2 * (first_tree + k) + 1] + step.cut + (bin >> 5)] >> (bin & 31) & 1;
      current[k] = trees[k][step.left + right], is_active = true;
    }
  }
  i64 width = job.digits ? job.digits * job.outputs : job.classes ? job.classes : 1;
  add_votes(job, first_tree, current, is_voting, job.votes + row * width);
  if (job.tree_counts) atomicAdd(job.tree_counts + row, tree_count);
}
