// Each loss on one row, in the steps of its class in boost/losses.

enum { SQUARED, QUANTILE, POISSON, TWEEDIE, GAMMA, HUBER, LOGISTIC, SOFTMAX };  // Each class's `code`.
constexpr double TINY = 1e-300;

DEVICE bool has_labels(i64 loss) { return loss >= LOGISTIC; }  // Class losses have the last codes.
DEVICE bool is_binary(i64 loss) { return loss == LOGISTIC; }
DEVICE bool has_normaliser(i64 loss) { return loss == SOFTMAX; }
DEVICE bool has_quantile_leaves(i64 loss) { return loss == QUANTILE; }

DEVICE float2 weigh_pair(double gradient, double hessian, double weight) {
  return {(float)(gradient * weight), (float)(hessian * weight)};
}

DEVICE float2 compute_gradients(int loss, double p, double score, double y, double w) {
  if (loss == SQUARED) return weigh_pair(score - y, 1.0, w);
  if (loss == QUANTILE) return weigh_pair((score > y ? 1.0 - p : 0.0) - (score < y ? p : 0.0), 1.0, w);
  if (loss == HUBER) {
    double size = fabs(score - y), weight = p / (size > p ? size : p);
    return weigh_pair((score - y) * weight, weight, w);
  }
  if (loss == GAMMA) {
    double ratio = y * exact_exp(-score);
    return weigh_pair(1.0 - ratio, ratio, w);
  }
  if (loss == TWEEDIE) {
    double a = y * exact_exp((1.0 - p) * score), b = exact_exp((2.0 - p) * score);
    return weigh_pair(b - a, (2.0 - p) * b + (p - 1.0) * a, w);
  }
  double mean = exact_exp(loss == LOGISTIC ? -score : score);
  if (loss == POISSON) return weigh_pair(mean - y, mean, w);
  if (loss == SOFTMAX) return weigh_pair(mean - y, p * fabs(mean * (1.0 - mean)), w);
  double probability = 1.0 / (1.0 + mean);
  return weigh_pair(probability - y, probability * (1.0 - probability), w);
}

DEVICE double compute_loss(int loss, double p, double score, double y) {
  if (loss == SQUARED) return (score - y) * (score - y);
  if (loss == QUANTILE) return (y - score) * (y > score ? p : p - 1.0);
  if (loss == POISSON) return 2.0 * (y * (exact_log(y + TINY) - score - 1.0) + exact_exp(score));
  if (loss == LOGISTIC) return exact_log(1.0 + exact_exp(score * (1.0 - 2.0 * y)));
  if (loss == SOFTMAX) return -score;
  if (loss == GAMMA) return 2.0 * (score - exact_log(y + TINY) + y * exact_exp(-score) - 1.0);
  if (loss == HUBER) {
    double size = fabs(score - y), clipped = size > p ? p : size;
    return clipped * (size - 0.5 * clipped);
  }
  double target_power = y > 0 ? exact_exp((2.0 - p) * exact_log(y + TINY)) : 0.0;
  double a = y * exact_exp((1.0 - p) * score), b = exact_exp((2.0 - p) * score);
  return 2.0 * ((a - target_power) / (p - 1.0) + (b - target_power) / (2.0 - p));
}
