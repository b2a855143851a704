# One PostgreSQL server with beehive in the database "locks". docs/install.md has the commands.
name: beehive

services:
  postgres:
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      target: server
      args:
        # The volume's data fits one major version of PostgreSQL, so choose it before the first start.
        PG: "18"
    restart: unless-stopped
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the role postgres}
      POSTGRES_DB: locks
      # Before PostgreSQL 18 the image's default is on an anonymous volume, which `down` leaves behind with the locks.
      PGDATA: /var/lib/postgresql/beehive
    volumes:
      - data:/var/lib/postgresql
    ports:
      - ${BEEHIVE_LISTEN:-127.0.0.1:5432}:5432
    healthcheck:
      # Over TCP, since the temporary server that creates the extension already answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, postgres]
      interval: 2s
      start_period: 1m

volumes:
  data:
