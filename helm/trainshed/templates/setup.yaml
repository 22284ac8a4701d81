# Not a hook: Airflow waits for it, and `helm install --wait` runs hooks only once Airflow is ready.
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name }}-setup-{{ .Release.Revision }}
spec:
  activeDeadlineSeconds: 1800
  template:
    metadata:
      labels: {{- include "trainshed.labels" (list . "setup") | nindent 8 }}
    spec:
      {{- include "trainshed.pod" . | nindent 6 }}
      serviceAccountName: {{ .Release.Name }}-jobs
      restartPolicy: OnFailure
      containers:
        - name: setup
          {{- include "trainshed.container" (list . "airflow") | nindent 10 }}
          {{- if .Values.airflow.enabled }}
          {{- include "trainshed.airflowEnvironment" . | nindent 10 }}
          {{- else }}
          {{- include "trainshed.environment" . | nindent 10 }}
          {{- end }}
          resources: {requests: {cpu: 100m}} # without a request, a busy node starves it
          command: [bash, -euc]
          args:
            - |
              until trainshed migrate; do sleep 3; done
              {{- if .Values.minio.enabled }}
              python - <<PYTHON
              import contextlib, os, boto3
              s3 = boto3.client("s3")
              with contextlib.suppress(s3.exceptions.BucketAlreadyOwnedByYou):
                  s3.create_bucket(Bucket=os.environ["TRAINSHED_STORE"].split("/")[2])
              PYTHON
              {{- end }}
              {{- if .Values.airflow.enabled }}
              airflow db migrate
              airflow pools set "$TRAINSHED_GPU_POOL" {{ .Values.jobs.gpuSlots }} GPUs --include-deferred
              {{- end }}
          volumeMounts: [{name: logs, mountPath: /data}]
      volumes: [{name: logs, emptyDir: {}}]
