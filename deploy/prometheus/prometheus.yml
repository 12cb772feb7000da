# The targets are those of docker-compose.yml. Give each queue database a job of its own, named ecluse-*.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: ecluse-statd
    static_configs:
      - targets: ["statd-1:9777", "statd-2:9777"]

  - job_name: ecluse-mta
    scheme: https
    tls_config: {ca_file: /var/lib/ecluse-shared/ca.pem}
    static_configs:
      - targets: ["mta-1:8025", "mta-2:8025"]

# Alerts show at /alerts. To be told of them:
# alerting:
#   alertmanagers:
#     - static_configs: [{targets: ["alertmanager.example.com:9093"]}]
