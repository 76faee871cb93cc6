# A weekly job: who will buy nothing in the next eight weeks? docs/churn.md walks through it.
# The server and the login come from PGHOST, PGPORT, PGUSER and PGPASSWORD.
name: churn
stages:
  events:
    kind: load
    source: postgresql:///shop
    query: SELECT customer_id, day, quantity, amount FROM purchases WHERE day < $today
    params: {today: "{date}"}
    id: customer_id

  # A row for each active customer, today and at every fourth week before. Its features come from
  # earlier purchases only. Its label is known once eight weeks have passed.
  history:
    kind: sql
    tables: {events: events}
    params: {today: "{date}"}
    query: |
      WITH dates AS (SELECT $today - 28 * step::INT AS as_of FROM range(9) steps(step))
      SELECT customer_id, as_of,
        as_of - max(day::DATE) FILTER (day < as_of) AS days_since_last,
        count(*) FILTER (day < as_of) AS orders,
        count(*) FILTER (day < as_of AND day >= as_of - 90) AS recent_orders,
        sum(quantity) FILTER (day < as_of) AS items,
        sum(amount) FILTER (day < as_of) AS spent,
        CASE WHEN as_of + 56 <= $today THEN max(day) < as_of END AS churned
      FROM dates JOIN events ON day < as_of + 56
      GROUP BY customer_id, as_of
      HAVING recent_orders > 0
    id: [customer_id, as_of]

  labelled:
    kind: sql
    tables: {history: history}
    query: SELECT * FROM history WHERE churned IS NOT NULL
    target: churned
    id: [customer_id, as_of]
  # The gap keeps the training labels' eight weeks clear of the test rows' eight weeks.
  split: {kind: split, table: labelled, test: 0.12, time: as_of, gap: 55d}
  model: {kind: boost, train: split.train}
  score: {kind: evaluate, model: model, table: split.test, fail_on: no_better_than_baseline}
  # The new model takes over unless it may be worse by 0.02, on rows that neither has seen.
  champion:
    kind: register
    model: model
    name: churn
    gate: {metric: auc, min_gain: -0.02}
    table: split.test

  current:
    kind: sql
    tables: {history: history}
    params: {today: "{date}"}
    query: SELECT * EXCLUDE (churned) FROM history WHERE as_of = $today
    id: [customer_id, as_of]
  scores:
    kind: predict
    model: champion
    table: current
    reasons: 2
    out: postgresql:///shop?table=churn_scores&mode=upsert&key=customer_id,as_of
