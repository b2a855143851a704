# The beehive command. scripts/package gives the files and the macros.
Name: beehive-cli
Version: %{beehive_version}
Release: 1
Summary: %{beehive_summary}
License: PostgreSQL
Prefix: /usr

%description
It needs a PostgreSQL server with the beehive extension, on any host.

%install
cp -R "%{tree}/." "%{buildroot}"

%files
/usr/bin/beehive
/usr/lib/systemd/system/beehive-crontab.service
/usr/share/man/man1/beehive.1.gz
/usr/share/bash-completion/completions/beehive
/usr/share/fish/vendor_completions.d/beehive.fish
/usr/share/zsh/site-functions/_beehive
%license /usr/share/licenses/%{name}
