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
    for file in "$root$lib"/beehive-[0-9]*.so; do
        if [ -f "$file" ] && [ "${file##*/}" != "$library" ]; then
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

case $DPKG_MAINTSCRIPT_NAME:$1 in
preinst:upgrade)
    # An earlier upgrade may have been unpacked and never configured.
    end_diversions
    divert_earlier_libraries
    ;;
postinst:configure)
    end_diversions
    # The name without a version is for LOAD 'beehive' and preloading.
    ln -sf "$library" "$root$lib/beehive.so"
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
