{{- define "trainshed.image" -}}
{{- $images := (first .).Values.images -}}
{{ $images.prefix }}-{{ last . }}:{{ $images.tag }}
{{- end }}

{{/* Called with (list . "component"). */}}
{{- define "trainshed.labels" -}}
app.kubernetes.io/name: trainshed
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "trainshed.pullSecrets" -}}
imagePullSecrets: [{{ range .Values.images.pullSecrets }}{name: {{ quote . }}}, {{ end }}]
{{- end }}

{{/* What each pod and each container needs for the `restricted` Pod Security level. */}}
{{- define "trainshed.pod" -}}
{{ include "trainshed.pullSecrets" . }}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 50000
  runAsGroup: 50000
  fsGroup: 50000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{- define "trainshed.container" -}}
image: {{ include "trainshed.image" . }}
securityContext: {allowPrivilegeEscalation: false, capabilities: {drop: [ALL]}}
{{- end }}

{{/* Called with (list . size). A StatefulSet's claims outlive `helm uninstall`. */}}
{{- define "trainshed.volume" -}}
volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: {{ last . }}}}
      {{- with (first .).Values.storageClass }}
      storageClassName: {{ . }}
      {{- end }}
{{- end }}

{{/* Called with (list . "component" port). */}}
{{- define "trainshed.service" -}}
{{- $labels := include "trainshed.labels" (initial .) -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ (first .).Release.Name }}-{{ index . 1 }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports: [{port: {{ last . }}}]
{{- end }}

{{/* Called with (list . "component"). The pod's spec follows, indented by 6. */}}
{{- define "trainshed.statefulSet" -}}
{{- if gt (len (first .).Release.Name) 43 }}
{{- fail "Choose a release name of at most 43 characters: Kubernetes would start no pod of its StatefulSets." }}
{{- end }}
{{- $labels := include "trainshed.labels" . -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ (first .).Release.Name }}-{{ last . }}
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ (first .).Release.Name }}-{{ last . }}
  podManagementPolicy: Parallel # so that an upgrade can replace a pod that never became ready
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata:
      labels: {{- $labels | nindent 8 }}
    spec:
      {{- include "trainshed.pod" (first .) | nindent 6 }}
{{- end }}

{{- define "trainshed.recordsSecret" -}}
{{- if .Values.postgres.enabled }}{{ .Release.Name }}-records
{{- else }}{{ required "Set postgres.existingRecordsSecret, or enable postgres." .Values.postgres.existingRecordsSecret }}
{{- end }}
{{- end }}

{{- define "trainshed.storeSecret" -}}
{{- if .Values.minio.enabled }}{{ .Release.Name }}-store{{ else }}{{ .Values.minio.existingSecret }}{{ end }}
{{- end }}

{{- define "trainshed.environment" -}}
envFrom:
  - configMapRef: {name: {{ .Release.Name }}-settings}
  - secretRef: {name: {{ include "trainshed.recordsSecret" . }}}
  {{- with include "trainshed.storeSecret" . }}
  - secretRef: {name: {{ . }}}
  {{- end }}
{{- end }}

{{- define "trainshed.airflowEnvironment" -}}
{{ include "trainshed.environment" . }}
  - secretRef: {name: {{ .Release.Name }}-airflow}
  {{- if not .Values.postgres.enabled }}
  - secretRef: {name: {{ required "Set postgres.existingAirflowSecret, or enable postgres." .Values.postgres.existingAirflowSecret }}}
  {{- end }}
{{- $defaults := include "trainshed.airflowDefaults" . | fromYaml }}
env:
  {{- range .Values.airflow.env }}
  {{- $_ := unset $defaults .name }}
  - {{ toJson . }}
  {{- end }}
  {{- range $name, $value := $defaults }}
  - {name: {{ $name }}, value: {{ quote $value }}}
  {{- end }}
  # Restarts Airflow when a setting changes.
  - {name: SETTINGS_CHECKSUM, value: {{ include "trainshed.settings" . | sha256sum | quote }}}
{{- end }}

{{/* `airflow.env` replaces any of these. */}}
{{- define "trainshed.airflowDefaults" -}}
AIRFLOW__CORE__LOAD_EXAMPLES: "False"
AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT: "120" # many tasks may start at once
AIRFLOW__DAG_PROCESSOR__DAG_FILE_PROCESSOR_TIMEOUT: "150" # or it would cut that time short
AIRFLOW__CORE__PARALLELISM: {{ quote .Values.airflow.parallelism }}
AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE: /tmp/passwords.json
AIRFLOW__LOGGING__BASE_LOG_FOLDER: /data/logs
AIRFLOW__SCHEDULER__MP_FORKSERVER_PRELOAD: trainshed_airflow.preload
AIRFLOW__SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME: "0.4"
AIRFLOW__SCHEDULER__ORPHANED_TASKS_CHECK_INTERVAL: "15" # after it was killed
{{- end }}

{{- define "trainshed.settings" -}}
TRAINSHED_RUNNER: kubernetes
TRAINSHED_STORE: {{ quote .Values.store }}
TRAINSHED_DATA_LOCATIONS: {{ join "," .Values.dataLocations | quote }}
{{- if .Values.git.repository }}
AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST: {{ include "trainshed.gitBundle" . | quote }}
{{- else }}
TRAINSHED_PROJECTS: /etc/trainshed/projects
{{- end }}
TRAINSHED_POD_TEMPLATE: /etc/trainshed/pod/template.yaml
TRAINSHED_POD_NAMESPACE: {{ quote .Release.Namespace }}
TRAINSHED_POD_IMAGE: {{ include "trainshed.image" (list . "trainer") }}
TRAINSHED_POD_GPU_IMAGE: {{ include "trainshed.image" (list . "trainer-gpu") }}
{{- with .Values.jobs.gpuRuntimeClassName }}
TRAINSHED_POD_GPU_RUNTIME_CLASS: {{ quote . }}
{{- end }}
TRAINSHED_POD_SECRET: {{ include "trainshed.recordsSecret" . }}
TRAINSHED_POD_RESOURCES: {{ toJson .Values.jobs.resources | quote }}
TRAINSHED_POD_DEADLINE_HOURS: {{ quote .Values.jobs.deadlineHours }}
TRAINSHED_POD_PENDING_MINUTES: {{ quote .Values.jobs.pendingMinutes }}
TRAINSHED_GPU_POOL: trainshed_gpus
TRAINSHED_GPU_SLOTS: {{ quote .Values.jobs.gpuSlots }}
{{- end }}

{{/* It keeps the default bundle's name, so that DAGs keep their runs when projects move to git. */}}
{{- define "trainshed.gitBundle" -}}
{{- if concat (values .Values.projects) (values .Values.modules) | compact }}
{{- fail "Projects come from git or from values, not both. Move `projects` and `modules` to the repository." }}
{{- end }}
{{- with .Values.git }}
{{- if regexMatch "^https?://[^/]*@" .repository }}
{{- fail "git.repository would show its credentials in pods and logs. Give them as AIRFLOW_CONN_GIT_DEFAULT in airflow.env." }}
{{- end }}
{{- $options := dict "repo_url" .repository "tracking_ref" .ref "subdir" .folder "refresh_interval" .refreshSeconds }}
{{- dict "name" "dags-folder" "classpath" "trainshed_airflow.git_bundle.GitProjectBundle" "kwargs" $options | list | toJson }}
{{- end }}
{{- end }}
