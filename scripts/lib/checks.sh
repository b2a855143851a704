# shellcheck shell=bash
# What the tests of packages and images share.

# Usage: expect WHAT GOT WANTED
expect() { [[ $2 == "$3" ]] || die "$1 should be \"$3\", but is \"$2\""; }

# Runs a statement on the server that start_server started last.
sql() { "$bin/psql" --no-psqlrc --quiet --tuples-only --no-align --set ON_ERROR_STOP=1 --command "$1"; }

# Prints the README's first example.
readme_example() {
    local example
    example=$(awk '/^```sql$/ { inside = 1; next } inside && /^```/ { exit } inside' README.md)
    [[ $example == *beehive_* ]] || die "README.md's first sql block calls no beehive function"
    echo "$example"
}

# The names of beehive's libraries in directory $1, and where a link leads.
libraries_in() { find "$1/" -maxdepth 1 -name 'beehive*.so' -printf '%f>%l\n' | sed 's/>$//' | LC_ALL=C sort | xargs; }

# Takes the hold that expect_hold looks for, and prints its token.
take_hold() { sql "SELECT beehive_acquire('x', 'holder', lease => '1 h')"; }

# Usage: expect_hold TOKEN. A new connection must find the hold, and be refused the lock.
expect_hold() {
    expect "the holder's token and a rival's try" \
        "$(sql "SELECT beehive_token('x', 'holder'), beehive_try_acquire('x', 'rival')")" "$1|f"
}

update_extension() {
    sql "ALTER EXTENSION beehive UPDATE"
    expect "the extension's version" "$(sql "SELECT extversion FROM pg_extension WHERE extname = 'beehive'")" "$version"
}

# Usage: expect_licences FILE CRATE. The file must have beehive's licence, and that of a crate that the binary contains.
expect_licences() {
    head -c "$(wc -c <LICENSE)" "$1" | cmp - LICENSE
    sed -n "/^======== $2 v/,/^========/p" "$1" | grep 'Permission is hereby granted' >/dev/null ||
        die "$1 lacks the licence of $2"
}

# Directory $1 must have every control file and script that was built.
expect_extension_files() {
    local file
    for file in "$(built)"/extension/*; do cmp "$file" "$1/${file##*/}"; done
}
