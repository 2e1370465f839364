global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: postline
    authorization:
      credentials_file: /tokens/read
    static_configs:
      - targets: ["postline:8420"]
