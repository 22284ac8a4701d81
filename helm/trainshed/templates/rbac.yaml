{{- range list "airflow" "jobs" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $.Release.Name }}-{{ . }}
  annotations: {{ toJson $.Values.serviceAccountAnnotations }}
automountServiceAccountToken: false
---
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}-pods
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, patch, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}-pods
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-pods}
subjects:
  {{- range append .Values.airflow.existingServiceAccounts (print .Release.Name "-airflow") }}
  - {kind: ServiceAccount, name: {{ . }}, namespace: {{ $.Release.Namespace }}}
  {{- end }}
