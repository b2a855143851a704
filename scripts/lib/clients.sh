# shellcheck shell=bash
# Builds the client libraries in place, for their tests and for the scenario suite's drivers.

# Lets python3 and java find the libraries, and what require_clients installed.
use_clients() {
    local client=$target/maven/beehive-client shedlock=$target/maven/beehive-shedlock
    CLASSPATH="$client/*:$client/dependency/*:$client/test-classes"
    export SHEDLOCK_CLASSPATH="$shedlock/*:$shedlock/dependency/*:$shedlock/test-classes"
    export CLASSPATH PYTHONPATH=$PWD/clients/python/src PYTHONPYCACHEPREFIX=$target/pycache
    unset PYTHONDONTWRITEBYTECODE # Or, with that prefix, each start would compile the standard library.
    PATH=$target/venv/bin:$PATH
    use_go
}

# Compiles the libraries, unless their sources are as they were last time.
build_clients() {
    local out=$target/clients sources
    build_java
    build_go_drivers
    sources=$(find clients/node/{src,package.json,tsconfig.json} -type f -exec cksum {} +)
    [[ ! -d clients/node/dist || $sources != "$(cat "$out/sources" 2>/dev/null)" ]] || return 0

    say "Building the Node client"
    rm -rf "$out" clients/node/dist
    (cd clients/node && npm run --silent build >&2)
    mkdir -p "$out"
    echo "$sources" >"$out/sources"
}

# Builds Java's modules, tests and driver, and fetches what the tests need, unless the sources are as they were last time.
build_java() {
    local out=$target/maven driver=pgrx-tests/tests/clients/drivers/Driver.java sources
    sources=$(find clients/java/{pom.xml,*/pom.xml,*/src} LICENSE $driver -type f -exec cksum {} +)
    [[ $sources != "$(cat "$out/sources" 2>/dev/null)" ]] || return 0

    say "Building the Java client"
    rm -rf "$out"
    MAVEN_OPTS="-XX:TieredStopAtLevel=1 ${MAVEN_OPTS:-}" mvn --batch-mode --quiet --file clients/java -Dtests.directory="$out" package >&2
    javac -J-XX:TieredStopAtLevel=1 -encoding UTF-8 -d "$out/beehive-client/test-classes" $driver
    echo "$sources" >"$out/sources"
}
