apiVersion: 1
providers:
  - name: postline
    type: file
    options: {path: /etc/grafana/dashboards}
