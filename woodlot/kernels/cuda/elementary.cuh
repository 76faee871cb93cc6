// `exp` and `log` with the operations of cpu/elementary.py. CUDA's own round differently.

constexpr double LN2_HIGH = 0.6931471803691238, LN2_LOW = 1.9082149292705877e-10;

DEVICE double exact_exp(double x) {
  constexpr double rounder = 3ll << 51;
  x = x < -700.0 ? -700.0 : x > 700.0 ? 700.0 : x;
  double rounded = x * 1.4426950408889634 + rounder, exponent = rounded - rounder;
  double remainder = x - exponent * LN2_HIGH - exponent * LN2_LOW, factorial = 39916800, total = 1 / factorial;
#pragma unroll
  for (int power = 11; power; power--) total = total * remainder + 1 / (factorial /= power);
  return total * __longlong_as_double((u64)(__double_as_longlong(rounded) + 1023) << 52);
}

DEVICE double exact_log(double x) {
  i64 exponent = (__double_as_longlong(x) - 0x3FE6A09E667F3BCDll) >> 52;
  double mantissa = __longlong_as_double(__double_as_longlong(x) - exponent * (1ll << 52));
  double ratio = (mantissa - 1.0) / (mantissa + 1.0), square = ratio * ratio, total = 2.0 / 17;
#pragma unroll
  for (int power = 15; power > 0; power -= 2) total = total * square + 2.0 / power;
  return (double)exponent * LN2_HIGH + ((double)exponent * LN2_LOW + ratio * total);
}
