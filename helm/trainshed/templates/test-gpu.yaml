{{- if .Values.gpuCheck.enabled }}
apiVersion: v1
kind: Pod
metadata:
  name: {{ .Release.Name }}-test-gpu
  annotations: {helm.sh/hook: test, helm.sh/hook-delete-policy: before-hook-creation}
spec:
  {{- include "trainshed.pod" . | nindent 2 }}
  serviceAccountName: {{ .Release.Name }}-jobs
  restartPolicy: Never
  {{- with .Values.jobs.gpuRuntimeClassName }}
  runtimeClassName: {{ quote . }}
  {{- end }}
  tolerations: {{ append .Values.jobs.tolerations (dict "key" "nvidia.com/gpu" "operator" "Exists") | toJson }}
  containers:
    - name: test-gpu
      {{- include "trainshed.container" (list . "trainer-gpu") | nindent 6 }}
      {{- include "trainshed.environment" . | nindent 6 }}
      command: [trainshed, check-gpu]
      resources:
        requests: {cpu: 2, memory: 6Gi}
        limits: {nvidia.com/gpu: 1}
{{- end }}
