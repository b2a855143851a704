#!/bin/sh
# Installs the beehive beside this script into the PostgreSQL that PG_CONFIG names, under DESTDIR if that is set.
# Earlier versions' libraries stay, since each database uses its own until ALTER EXTENSION beehive UPDATE.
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

# Usage: put MODE FILE DIRECTORY. Renames the copy into place, so that a running server never reads half a file.
# A file that is there already keeps its inode, by which the server knows a library that it has loaded.
put() {
    name=${2##*/}
    if cmp -s "$2" "$3/$name"; then return; fi
    install -m "$1" "$2" "$3/.$name.new"
    mv -f "$3/.$name.new" "$3/$name"
}

lib=${DESTDIR:-}$("$pg_config" --pkglibdir)
extension=${DESTDIR:-}$("$pg_config" --sharedir)/extension
umask 022
mkdir -p "$lib" "$extension"

library=$(basename "$here"/lib/beehive*)
put 755 "$here/lib/$library" "$lib"
# The control file announces the version, so it comes last.
for file in "$here"/extension/*.sql "$here"/extension/*.control; do put 644 "$file" "$extension"; done
# The name without a version is for LOAD 'beehive' and preloading.
ln -sf "$library" "$lib/beehive.${library##*.}"
echo "Installed beehive in $lib and $extension."
echo "Now run CREATE EXTENSION beehive, or ALTER EXTENSION beehive UPDATE in each database that has it."
