// Sums a node's rows in the CPU's order, and scales them to integers. See cpu/quantize.py.

template <class T> DEVICE T reduce_lanes(T value) {
  for (int shift = 8; shift; shift >>= 1) value += __shfl_xor_sync(ALL, value, shift);
  return value;
}

// Each sixteen threads sum one chunk, from `base` on, and write its N sums to `out`.
template <class T, int N, class Term> DEVICE void sum_chunks(int base, int size, double* out, int capacity, Term term) {
  int lane = threadIdx.x % LANES, group = threadIdx.x / LANES;
  int first = base + group * CHUNK, stop = min(size, first + CHUNK);
  T sum[N] = {};
#pragma unroll 8
  for (int i = first + lane; i < stop; i += LANES) term(i, sum);
  for (int n = 0; n < N; n++) {
    T chunk = reduce_lanes(sum[n]);
    if (lane == 0 && group < capacity) out[group * N + n] = chunk;
  }
}

template <class T, int N, class Term> DEVICE void sum_in_order(int size, double (&total)[N], Term term) {
  __shared__ double partial[MAX_THREADS / LANES * N];
  int groups = blockDim.x / LANES;
  for (int n = 0; n < N; n++) total[n] = 0;
  for (int base = 0; base < size; base += groups * CHUNK) {
    sum_chunks<T, N>(base, size, partial, groups, term);
    __syncthreads();
    for (int group = 0; group < groups && base + group * CHUNK < size; group++)
      for (int n = 0; n < N; n++) total[n] += partial[group * N + n];
    __syncthreads();
  }
}

// The terms of those sums. Some also accumulate order-independent values.
struct Targets {
  const Rows& r;
  double &minimum, &maximum;
  DEVICE void operator()(int i, double* sum) const {
    double y = r.value(i), w = r.get_weight(i);
    sum[0] += w, sum[1] += w * y, minimum = Min()(minimum, y), maximum = Max()(maximum, y);
  }
};

struct Weights {
  const Rows& r;
  DEVICE void operator()(int i, double* sum) const { sum[0] += r.get_weight(i); }
};

struct Spread {
  const Rows& r;
  DEVICE void operator()(int i, float* sum) const { sum[0] += fabsf(r.moment(i)); }
};

struct Squares {
  const Rows& r;
  int &int_weight, &moments;
  DEVICE void operator()(int i, float* sum) const {
    float weight = r.scaled(i), term = r.runs ? weight : r.moment(i) * r.moment_scale;
    int_weight += __float2int_rn(weight), moments += __float2int_rn(term), sum[0] += term * term;
  }
};

// The power of two that brings `total` to between 2**29 and 2**30.
DEVICE float compute_scale(double total) {
  return __int_as_float(min(283 - (__float_as_int((float)total) >> 23), 254) << 23);
}

// Returns whether the node is pure.
DEVICE bool set_mean(Rows& r, const double (&total)[2], double minimum, double maximum) {
  double mean = total[1] / total[0];
  r.weight = total[0], r.mean = minimum == maximum ? r.value(0) : mean < minimum ? minimum : mean > maximum ? maximum : mean;
  r.deviation_scale = r.numbers ? __longlong_as_double((2045 - (__double_as_longlong(maximum - minimum) >> 52)) << 52) : 1;
  return minimum == maximum;
}

DEVICE void set_quantized(Rows& r, const Scratch& s, int int_weight, int moments, double squares) {
  double ratio = (double)r.weight_scale / r.moment_scale / r.deviation_scale;
  r.int_weight = int_weight, r.noise = squares / ((double)int_weight * int_weight), r.unit = r.weight * ratio * ratio;
  if (threadIdx.x == 0) s.sums[1] = moments, s.fractions[1] = (float)moments / (float)int_weight;
  __syncthreads();
}

// `get_squares(run, start)` gives a run's squared weights, and puts their sum in `s.sums`.
template <class GetSquares> DEVICE void set_quantized_classes(Rows& r, const Scratch& s, GetSquares get_squares) {
  double squares = 0, weighted_squares = 0, purity = 0;
  for (int run = 0, start = 0; run < r.runs; start = s.run_ends[run++]) {
    double run_squares = get_squares(run, start);
    squares += run_squares, weighted_squares += run_squares * (s.run_weights[run] / r.weight);
  }
  __syncthreads();
  r.int_weight = 0;
  for (int run = 0; run < r.runs; run++) r.int_weight += s.sums[run];
  for (int run = 0; run < r.runs; run++) {
    float fraction = (float)s.sums[run] / (float)r.int_weight;
    if (threadIdx.x == 0) s.fractions[run] = fraction;
    purity += fraction * fraction;
  }
  r.noise = (squares * (1 + purity) - 2 * weighted_squares) / ((double)r.int_weight * r.int_weight), r.unit = r.weight;
  __syncthreads();
}

DEVICE bool may_split(const Plan& plan, int size) {
  return plan.depth < plan.max_depth && size >= 2 * plan.min_leaf_rows;
}
