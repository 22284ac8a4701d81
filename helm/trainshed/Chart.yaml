apiVersion: v2
name: trainshed
description: Scheduled Keras training on Airflow and Kubernetes that promotes only better models.
type: application
version: 0.3.0
appVersion: 0.3.0
kubeVersion: ">=1.29.0-0"
