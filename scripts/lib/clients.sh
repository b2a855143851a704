# shellcheck shell=bash
# Builds the client libraries in place, for their tests and for the scenario suite's drivers.

# Lets python3 and java find the libraries, and what require_clients installed.
use_clients() {
    local jar jars=("$target/clients/"{beehive-client.jar,test-classes} "${JDBC_JAR:-/usr/share/java/postgresql.jar}")
    for jar in HikariCP slf4j-{api,nop} junit-jupiter-{api,engine} junit-platform-{commons,console,engine,launcher,reporting} \
        apiguardian-api opentest4j{,-reporting-events,-reporting-schema} picocli; do
        jars+=("/usr/share/java/$jar.jar")
    done
    CLASSPATH=$(IFS=: && echo "${jars[*]}")
    export CLASSPATH PYTHONPATH=$PWD/clients/python/src PYTHONPYCACHEPREFIX=$target/pycache
    unset PYTHONDONTWRITEBYTECODE # Or, with that prefix, each start would compile the standard library.
    PATH=$target/venv/bin:$PATH
}

# Compiles the Node and Java libraries, and Java's tests and driver, unless their sources are as they were last time.
build_clients() {
    local out=$target/clients java_tests=(clients/java/src/test/java/beehive/*.java pgrx-tests/tests/clients/drivers/*.java)
    local sources
    sources=$(find clients/java clients/node/{src,tsconfig.json} "${java_tests[@]}" -type f -exec cksum {} +)
    [[ ! -d clients/node/dist || $sources != "$(cat "$out/sources" 2>/dev/null)" ]] || return 0

    say "Building the Node and Java clients"
    rm -rf "$out" clients/node/dist
    (cd clients/node && npm run --silent build >&2)
    clients/java/build "$out"
    javac -encoding UTF-8 -d "$out/test-classes" "${java_tests[@]}"
    echo "$sources" >"$out/sources"
}
