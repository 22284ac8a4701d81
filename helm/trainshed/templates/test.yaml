apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-test
  annotations: {helm.sh/hook: test, helm.sh/hook-delete-policy: before-hook-creation}
spec:
  {{- include "trainshed.pod" . | nindent 2 }}
  serviceAccountName: {{ .Release.Name }}-jobs
  restartPolicy: Never
  containers:
    - name: test
      {{- include "trainshed.container" (list . "airflow") | nindent 6 }}
      {{- include "trainshed.environment" . | nindent 6 }}
      command: [python, -c]
      args:
        - |
          import json, urllib.request
          from trainshed.database.context import StorageContext
          from trainshed.storage.conformance import check_conditional_writes
          check_conditional_writes(StorageContext.open().store)
          print("The database is reachable, and the store honours conditional writes.")
          {{- if .Values.airflow.enabled }}
          health = json.load(urllib.request.urlopen("http://{{ .Release.Name }}-airflow:8080/api/v2/monitor/health"))
          for part in ("metadatabase", "scheduler", "triggerer", "dag_processor"):
              assert health[part]["status"] == "healthy", health
          print("Airflow is healthy.")
          {{- end }}
