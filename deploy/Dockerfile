# Two images, which `make image` builds from the top of the repository:
#   server     BASE with beehive installed
#   extension  beehive's files alone, for CloudNativePG to mount

# The major version of PostgreSQL.
ARG PG=18
# The official image of that version in one of its Debian variants, or an image that is made from one.
ARG BASE=docker.io/library/postgres:${PG}-bookworm
# Only the toolchain is taken from this image.
ARG RUST_IMAGE=docker.io/library/rust:1-slim-bookworm

FROM ${RUST_IMAGE} AS rust

# The library is compiled on BASE, so that it fits that image's PostgreSQL, C library and processor.
FROM ${BASE} AS build
ARG PG
USER root
RUN test -x "/usr/lib/postgresql/$PG/bin/postgres" || { echo "BASE is not a Debian image of PostgreSQL $PG" >&2; exit 1; }
RUN apt-get update && apt-get install --yes --no-install-recommends \
    ca-certificates gcc libc6-dev libclang-dev make "postgresql-server-dev-$PG"
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup PATH=/usr/local/cargo/bin:$PATH
WORKDIR /source
COPY . .
RUN make install PG="$PG" DESTDIR=/installed && scripts/licences beehive >/installed/LICENSE && rm -rf target

FROM scratch AS extension
ARG PG
COPY --from=build /installed/usr/lib/postgresql/${PG}/lib/ /lib/
COPY --from=build /installed/usr/share/postgresql/${PG}/extension/ /share/extension/
COPY --from=build /installed/LICENSE /licenses/beehive/

FROM ${BASE} AS server
COPY --from=build /installed/usr/ /usr/
COPY --from=build /installed/LICENSE /usr/share/doc/beehive/
COPY deploy/create-extension.sql /docker-entrypoint-initdb.d/00-beehive.sql
