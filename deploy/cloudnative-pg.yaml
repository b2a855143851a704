# Three PostgreSQL servers with beehive, of which any failover keeps every grant. docs/install.md has the requirements.
apiVersion: postgresql.cnpg.io/v1
kind: Cluster
metadata:
  name: beehive
spec:
  # With two, the loss of the one standby would stop every grant.
  instances: 3
  # The same major version and Debian release as the extension's image was built on.
  imageName: ghcr.io/cloudnative-pg/postgresql:18-minimal-bookworm
  postgresql:
    parameters:
      # The promoted standby has every grant, so it need not pause.
      beehive.failover_quiet: "0"
    extensions:
      - name: beehive
        image:
          # Where you pushed the image.
          reference: registry.example.com/beehive-extension:0.3.0-pg18
    synchronous:
      # A grant or a renewal is acknowledged once a standby has it too.
      method: any
      number: 1
      # With "preferred", a primary that has lost its standbys would go on granting alone.
      dataDurability: required
      # Promotes a standby only if it is sure to have all that was acknowledged.
      failoverQuorum: true
  bootstrap:
    initdb:
      database: locks
      owner: app
  storage:
    size: 2Gi
---
apiVersion: postgresql.cnpg.io/v1
kind: Database
metadata:
  name: beehive-locks
spec:
  cluster:
    name: beehive
  name: locks
  owner: app
  extensions:
    - name: beehive
      # The operator runs ALTER EXTENSION beehive UPDATE when this changes.
      version: 0.3.0
