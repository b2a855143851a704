#!/bin/sh
# The .deb's preinst, postinst and postrm. They give it the behaviour of install.sh: earlier versions' libraries stay,
# since each database uses its own until ALTER EXTENSION beehive UPDATE.
#
# An upgrade removes the files that only the old package has. While such a file is diverted to a name that does not
# exist, dpkg removes that name instead, so the library is not missing for a moment.
set -eu

lib=/usr/lib/postgresql/@PG_MAJOR@/lib
library=@LIBRARY@
root=${DPKG_ROOT:-}
# A diversion applies to every package but the one that it names.
diverter=$DPKG_MAINTSCRIPT_PACKAGE-upgrade

divert_earlier_libraries() {
    for file in "$root$lib"/beehive.so "$root$lib"/beehive-[0-9]*.so; do
        if [ -f "$file" ] && [ ! -L "$file" ] && [ "${file##*/}" != "$library" ]; then
            file=${file#"$root"}
            dpkg-divert --quiet --no-rename --package "$diverter" --divert "$file.absent" --add "$file"
        fi
    done
}

end_diversions() {
    LC_ALL=C dpkg-divert --list "$diverter" | cut -d ' ' -f 3 | while read -r file; do
        dpkg-divert --quiet --no-rename --package "$diverter" --remove "$file"
    done
}

# The name without a version is for LOAD 'beehive' and preloading. Version 0.1.0 has no other name.
link_library() {
    if [ -f "$root$lib/beehive.so" ] && [ ! -L "$root$lib/beehive.so" ]; then
        echo "Kept $lib/beehive.so, the library of beehive 0.1.0. Once every database is updated, replace it:"
        echo "    ln -sf $library $lib/beehive.so"
    else
        ln -sf "$library" "$root$lib/beehive.so"
    fi
}

case $DPKG_MAINTSCRIPT_NAME:$1 in
preinst:upgrade)
    # An earlier upgrade may have been unpacked and never configured.
    end_diversions
    divert_earlier_libraries
    ;;
postinst:configure)
    end_diversions
    link_library
    if [ -n "${2:-}" ]; then echo "Now run ALTER EXTENSION beehive UPDATE in each database that has beehive."; fi
    ;;
postrm:abort-upgrade)
    end_diversions
    ;;
postrm:remove)
    end_diversions
    rm -f "$root$lib"/beehive.so "$root$lib"/beehive-[0-9]*.so
    ;;
esac
