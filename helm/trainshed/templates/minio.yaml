{{- if .Values.minio.enabled }}
{{ include "trainshed.service" (list . "minio" 9000) }}
---
{{ include "trainshed.statefulSet" (list . "minio") }}
      containers:
        - name: minio
          {{- include "trainshed.container" (list . "services") | nindent 10 }}
          command: [minio, server, --quiet, /data/minio]
          env:
            - {name: MINIO_BROWSER, value: "off"}
            - {name: MINIO_UPDATE, value: "off"}
            - {name: MINIO_ROOT_USER, value: trainshed}
            - name: MINIO_ROOT_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ .Release.Name }}-passwords, key: minio}}
          readinessProbe:
            httpGet: {path: /minio/health/cluster, port: 9000}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /minio/health/live, port: 9000}
            timeoutSeconds: 10
            failureThreshold: 12
          resources: {{ toJson .Values.minio.resources }}
          volumeMounts: [{name: data, mountPath: /data}]
  {{- include "trainshed.volume" (list . .Values.minio.size) | nindent 2 }}
{{- end }}
