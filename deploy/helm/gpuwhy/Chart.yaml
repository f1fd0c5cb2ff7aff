# The rules and dashboards are links into the project, so move the chart with `helm package`.
apiVersion: v2
name: gpuwhy
description: Says why multi-GPU training is slow or stuck, and pages through Prometheus
type: application
version: 0.3.0
appVersion: "0.3.0"
