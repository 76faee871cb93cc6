# From a Vertex AI dataset to a tuned, registered and served model. Fill in your own names.
name: churn
stages:
  data:  {kind: load, source: "vertex://projects/shop/locations/europe-west4/datasets/1", target: bought, id: day}
  split: {kind: split, table: data, time: day}
  tune:  {kind: tune, model: forest, train: split.train, trials: 10, parallel: 3}
  score: {kind: evaluate, model: tune, table: split.test}
  register:
    kind: register
    model: tune
    name: churn
    gate: {metric: log_loss, min_gain: 0.001}
    table: split.test
  upload:
    kind: upload
    model: register   # Whichever version is the champion once the gate has spoken.
    name: churn
    project: shop
    location: europe-west4
    staging: gs://shop/models
    serving_image: europe-west4-docker.pkg.dev/shop/images/woodlot
    endpoint: churn
