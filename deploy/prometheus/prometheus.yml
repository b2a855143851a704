# What to add to Prometheus's own configuration. The rules expect the job to be called beehive.

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: beehive
    scrape_interval: 15s
    static_configs:
      - targets: ["127.0.0.1:9237"]
