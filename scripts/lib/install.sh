#!/bin/sh
# Installs the beehive beside this script into the PostgreSQL that PG_CONFIG names, under DESTDIR if that is set.
set -eu

here=$(dirname "$0")
pg_config=${PG_CONFIG:-pg_config}
found=$("$pg_config" --version)
case $found in
"PostgreSQL @PG_MAJOR@"[!0-9]*) ;;
*)
    echo "beehive: this build is for PostgreSQL @PG_MAJOR@, but $pg_config is for $found. Set PG_CONFIG." >&2
    exit 1
    ;;
esac

lib=${DESTDIR:-}$("$pg_config" --pkglibdir)
extension=${DESTDIR:-}$("$pg_config" --sharedir)/extension
umask 022
mkdir -p "$lib" "$extension"
# install makes a new file where cp would overwrite the library under running connections.
install -m 755 "$here"/lib/* "$lib"
install -m 644 "$here"/extension/* "$extension"
echo "Installed beehive in $lib and $extension. Now run CREATE EXTENSION beehive."
