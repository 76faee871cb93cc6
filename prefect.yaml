# `prefect deploy --all`, from this directory. It needs the pool:
#   prefect work-pool create woodlot --type process
name: woodlot
prefect-version: 3.9.8

# Workers run the installed package, so there is nothing to build, push or pull.
build: null
push: null
pull: []

definitions:
  # A process worker would otherwise run each flow in a temporary directory, and lose its store.
  pool: &pool
    name: woodlot
    job_variables:
      working_dir: "{{ $PWD }}"

deployments:
  - name: iris
    description: Fisher's irises, from deployments/iris.yaml.
    entrypoint: woodlot.flows.files.pipeline
    parameters: {file: deployments/iris.yaml}
    schedules: [{cron: "0 6 * * *", timezone: UTC}]
    concurrency_limit: 1
    work_pool: *pool

  - name: boost
    description: Gradient-boosted trees, from deployments/boost.yaml.
    entrypoint: woodlot.flows.files.pipeline
    parameters: {file: deployments/boost.yaml}
    schedules: []
    concurrency_limit: 1
    work_pool: *pool

  - name: linear
    description: A linear model on a parameter server, from deployments/linear.yaml.
    entrypoint: woodlot.flows.files.pipeline
    parameters: {file: deployments/linear.yaml}
    schedules: []
    concurrency_limit: 1
    work_pool: *pool

  # These three read your own daily files, so their schedules start switched off.
  - name: weekly-retraining
    description: Retrains on the last 28 days, every Monday.
    entrypoint: woodlot.flows.files.pipeline
    parameters: {file: deployments/weekly-retraining.yaml}
    schedules: [{cron: "0 2 * * 1", timezone: UTC, active: false}]
    concurrency_limit: 1
    work_pool: *pool

  - name: nightly-scoring
    description: Scores yesterday's rows with the champion.
    entrypoint: woodlot.flows.files.pipeline
    parameters: {file: deployments/nightly-scoring.yaml}
    schedules: [{cron: "0 4 * * *", timezone: UTC, active: false}]
    concurrency_limit: 1
    work_pool: *pool

  - name: monitor
    description: Judges the logged predictions by their labels, and fails on drift or decay.
    entrypoint: woodlot.flows.files.pipeline
    parameters: {file: deployments/credit-monitor.yaml}
    schedules: [{cron: "0 5 * * *", timezone: UTC, active: false}]
    concurrency_limit: 1
    work_pool: *pool

  - name: train
    entrypoint: woodlot.flows.typed.train
    schedules: []
    work_pool: *pool

  - name: forecast
    entrypoint: woodlot.flows.typed.forecast
    schedules: []
    work_pool: *pool

  - name: tune
    entrypoint: woodlot.flows.typed.tune
    schedules: []
    work_pool: *pool

  - name: predict
    entrypoint: woodlot.flows.typed.predict
    schedules: []
    work_pool: *pool
