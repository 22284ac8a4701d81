{{- /* Made once and then read back. They outlive the release, as do the volumes that they open. */}}
{{- $name := .Release.Name }}
{{- $old := (lookup "v1" "Secret" .Release.Namespace (print $name "-passwords")).data | default dict }}
{{- /* With a cluster, a lookup without a name returns a list object, even an empty one. */}}
{{- if not (or $old .Values.passwordSeed (lookup "v1" "Secret" .Release.Namespace "")) }}
{{- fail "Without a cluster to read them from, as in `helm template`, the passwords would change at every run. Set passwordSeed, or use --dry-run=server." }}
{{- end }}
{{- $new := dict }}
{{- range list "admin" "airflow-database" "records" "minio" "fernet" "jwt" "api" }}
{{- $password := randAlphaNum 64 }}
{{- if $.Values.passwordSeed }}{{ $password = print . ":" $.Values.passwordSeed | sha256sum }}{{ end }}
{{- $_ := set $new . (get $old . | b64dec | default (trunc (ternary 64 32 (eq . "jwt")) $password)) }}
{{- end }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-passwords
  annotations: {helm.sh/resource-policy: keep}
stringData: {{- toYaml $new | nindent 2 }}
{{- if .Values.postgres.enabled }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-records
stringData:
  TRAINSHED_DB: postgresql+psycopg2://trainshed:{{ $new.records }}@{{ $name }}-postgres/trainshed
{{- end }}
{{- if .Values.minio.enabled }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-store
stringData:
  AWS_ENDPOINT_URL: http://{{ $name }}-minio:9000
  AWS_ACCESS_KEY_ID: trainshed
  AWS_SECRET_ACCESS_KEY: {{ quote $new.minio }}
{{- end }}
{{- if .Values.airflow.enabled }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-airflow
stringData:
  {{- if .Values.postgres.enabled }}
  AIRFLOW__DATABASE__SQL_ALCHEMY_CONN: postgresql+psycopg2://airflow:{{ get $new "airflow-database" }}@{{ $name }}-postgres/airflow
  {{- end }}
  AIRFLOW__CORE__FERNET_KEY: {{ b64enc $new.fernet | quote }}
  AIRFLOW__API_AUTH__JWT_SECRET: {{ quote $new.jwt }}
  AIRFLOW__API__SECRET_KEY: {{ quote $new.api }}
{{- end }}
