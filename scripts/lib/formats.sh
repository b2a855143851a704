# shellcheck shell=bash
# Turns a directory of files into a .deb or an rpm in $out. Each prints the package's path.

# Usage: make_deb NAME TREE BINARY DEPENDENCY SUMMARY DESCRIPTION. BINARY decides which C library the package needs.
make_deb() {
    local name=$1 tree=$2 architecture glibc
    architecture=$(dpkg --print-architecture)
    glibc=$(objdump -T "$3" | sed -n 's/.*GLIBC_\([0-9.]*\).*/\1/p' | sort -V | tail -n 1)
    install -D -m 644 -t "$tree/usr/share/doc/$name" README.md
    mkdir -p "$tree/DEBIAN"
    cat >"$tree/DEBIAN/control" <<END
Package: $name
Version: $version
Architecture: $architecture
Maintainer: the beehive authors
Installed-Size: $(du -sk "$tree/usr" | cut -f 1)
Depends: $4, libc6 (>= $glibc), libgcc-s1
Section: database
Priority: optional
Description: $5
 $6
END
    dpkg-deb --root-owner-group --build "$tree" "$out/${name}_${version}_$architecture.deb" >/dev/null
    echo "$out/${name}_${version}_$architecture.deb"
}

# Usage: make_rpm SPEC NAME TREE SUMMARY. rpmbuild finds by itself which libraries the package needs.
make_rpm() {
    local top=$scratch/rpmbuild-$2
    # The files go in as they were built: no stripping, debug package or links by build id, whatever the system's habits.
    rpmbuild -bb --quiet "$1" --define "_topdir $top" --define "_dbpath $top/database" --define "tree $3" \
        --define "beehive_version $version" --define "beehive_summary $4" --define "pg_major $major" \
        --define '__os_install_post %{nil}' --define 'debug_package %{nil}' --define '_build_id_links none' >&2
    local made=("$top"/RPMS/*/*.rpm)
    mv "${made[0]}" "$out"
    echo "$out/${made[0]##*/}"
}
