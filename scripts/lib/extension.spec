# The extension, for the packages of PostgreSQL's own yum repository. scripts/package gives the files and the macros.
%global pg_home pgsql-%{pg_major}
%global library beehive-%{beehive_version}.so

Name: beehive_%{pg_major}
Version: %{beehive_version}
Release: 1
Summary: %{beehive_summary}
License: PostgreSQL
Prefix: /usr
# A file, since other repositories have packages of the same names that look for extensions elsewhere.
Requires: /usr/%{pg_home}/bin/postgres
Requires(post): coreutils
Requires(postun): coreutils

%description
After installing, run CREATE EXTENSION beehive. No restart is needed.

%install
cp -R "%{tree}/." "%{buildroot}"

# Each database uses its own version's library until ALTER EXTENSION beehive UPDATE, but an upgrade removes the old
# package's files. So the package owns the library in a subdirectory, and the server loads a hard link that outlasts it.
%post
set -e
cd "$RPM_INSTALL_PREFIX/%{pg_home}/lib"
[ beehive/%{library} -ef %{library} ] || ln -f beehive/%{library} %{library}
# The name without a version is for LOAD 'beehive' and preloading.
ln -sf %{library} beehive.so
if [ "$1" -gt 1 ]; then echo "Now run ALTER EXTENSION beehive UPDATE in each database that has beehive."; fi

%postun
lib=$RPM_INSTALL_PREFIX/%{pg_home}/lib
if [ "$1" -eq 0 ]; then rm -f "$lib"/beehive.so "$lib"/beehive-[0-9]*.so; fi

%files
/usr/%{pg_home}/lib/beehive
/usr/%{pg_home}/share/extension/*
%license /usr/share/licenses/%{name}
