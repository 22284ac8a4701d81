# `make images` builds PREFIX-airflow, PREFIX-trainer, PREFIX-trainer-gpu and PREFIX-services.
images:
  prefix: localhost/trainshed
  tag: dev
  pullSecrets: []

# Project files by name; null removes one. Changing them needs no image build.
#   helm upgrade ... --set-file projects.pets=pets.yaml
# Or their keys, here. Then quote names such as "no" and "007", which Helm would convert.
#   pets: {data: s3://photos/pets, schedule: "@weekly"}
projects: {}

# The source of the modules that hold your own models, by name.
#   helm upgrade ... --set-file modules.my_models=my_models.py
modules: {}

# Instead of `projects` and `modules`: a folder of both in a git repository.
git:
  # For a private one, give AIRFLOW_CONN_GIT_DEFAULT in `airflow.env`.
  repository: ""
  ref: main
  folder: ""
  refreshSeconds: 60

# The s3:// prefixes that trigger forms may read and write.
dataLocations: [s3://trainshed/data]

# Where models go. With the chart's MinIO, the bucket is created.
store: s3://trainshed/store

# For the volumes below; empty for the cluster's default. Kubernetes fixes it, and their sizes, at
# the first install: to grow one later, edit its PersistentVolumeClaim.
storageClass: ""

# A secret of at least 32 characters that the passwords are derived from, instead of being random.
# Required by `helm template`, and so by Argo CD. Set it at the first install, and never change it.
passwordSeed: ""

# On the service accounts of Airflow and of the jobs, for a cloud's own credentials.
serviceAccountAnnotations: {}

jobs:
  # Defaults for a project's `resources`, such as {cpu: 4, memory: 8Gi}.
  resources: {}
  # The most GPUs in use at once.
  gpuSlots: 4
  deadlineHours: 24
  pendingMinutes: 30
  # For every job's pod. A project's own tolerations are added in the pods that train.
  tolerations: []
  # For pods with GPUs, where they need one, such as `nvidia` on k3s.
  gpuRuntimeClassName: ""

# Makes `helm test` also run `trainshed check-gpu`, in a pod with one GPU and `jobs.tolerations`.
gpuCheck:
  enabled: false

airflow:
  enabled: true
  # The most tasks at once. Each watches a pod, and takes about 300 MB in the scheduler's container.
  parallelism: 16
  logsSize: 5Gi
  # More variables, in a container's `env` form: connections for notifiers, any AIRFLOW__* setting.
  env: []
  resources:
    requests: {cpu: 100m, memory: 512Mi}
  # When not enabled: the service accounts of your own Airflow's workers, in this namespace.
  existingServiceAccounts: []

postgres:
  enabled: true
  size: 10Gi
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  # When not enabled: two Secrets, so that jobs never see Airflow's database.
  existingRecordsSecret: "" # with the key TRAINSHED_DB
  existingAirflowSecret: "" # with the key AIRFLOW__DATABASE__SQL_ALCHEMY_CONN

minio:
  enabled: true
  size: 50Gi
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  # When not enabled: a Secret of AWS_* variables, or empty to rely on the service accounts.
  existingSecret: ""
