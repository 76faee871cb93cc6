# Claim frequency for pricing. docs/pricing.md says where to get data/datacar.csv.gz.
name: car-insurance
stages:
  data:
    kind: load
    source: data/datacar.csv.gz
    target: numclaims
    features: [exposure, veh_value, veh_body, veh_age, gender, area, agecat]
  split: {kind: split, table: data}
  glm:   {kind: linear, train: split.train, loss: poisson, exposure: exposure, l2: 100}
  boost:
    kind: boost
    train: split.train
    loss: poisson
    exposure: exposure
    monotone: {veh_value: increasing}
    interactions: [[agecat, gender], [veh_value, veh_age, veh_body], [area]]
  glm_score:   {kind: evaluate, model: glm, table: split.test}
  boost_score: {kind: evaluate, model: boost, table: split.test, by: agecat, min: {gini: 0.05}}
  export:      {kind: export, model: boost, table: split.test, formats: json}
  register:    {kind: register, model: boost, name: claims, gate: {}, table: split.test}
