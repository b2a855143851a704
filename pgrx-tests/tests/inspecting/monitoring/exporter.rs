//! The real exporter, started by the page's commands.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use beehive_tests::{Database, Port, Sandbox, code_blocks, eventually_some};

use super::PAGE;

const CONFIG: &str = include_str!("../../../../deploy/prometheus/exporter.yml");

/// The value of each series, such as `sql_beehive_leader{col="holders",…}`, as the exporter wrote it.
pub type Samples = BTreeMap<String, String>;

/// The names of the configuration's queries.
pub fn queries() -> impl Iterator<Item = &'static str> {
    (CONFIG.lines()).filter_map(|line| line.strip_prefix("      - name: "))
}

/// Starts an exporter, and returns its `sql_` series once it has tried each query. `variables`
/// replace the page's. A new exporter queries at once, where a running one would take a minute.
pub fn scrape(db: &Database, variables: &BTreeMap<&str, String>) -> Samples {
    let (mut sandbox, port) = (Sandbox::new(), Port::reserve());
    sandbox.write("exporter.yml", CONFIG);
    let mut shell = sandbox.command("sh");
    shell.arg("-c").arg(script(db, &port, variables));
    sandbox.spawn(shell.envs(variables).env("LOGLEVEL", "debug"));

    eventually_some("the exporter has tried each query", || {
        assert!(sandbox.is_running(), "{}", sandbox.log());
        // The exporter reads its results without a lock, so it is not scraped while it writes them.
        let log = sandbox.log();
        if log.contains("Failed to parse URL") {
            return get(&port);
        }
        let is_done = log.contains("Failed to connect") || queries().all(|it| has_run(&log, it));
        let samples = is_done.then(|| get(&port))??;
        let is_outcome = |series: &&String| series.starts_with("sql_exporter_last_scrape_failed");
        (samples.keys().filter(is_outcome).count() == queries().count()).then_some(samples)
    })
}

/// The page's commands with the test's addresses, less the lines that set one of `variables`.
fn script(db: &Database, port: &Port, variables: &BTreeMap<&str, String>) -> String {
    let mut script = code_blocks(PAGE, "sh").concat();
    for (old, new) in [
        ("db.example.com:5432", &*format!("127.0.0.1:{}", db.port())),
        ("sslmode=require", "sslmode=disable"),
        (":9237", &format!(":{}", port.number())),
        ("deploy/prometheus/", ""),
        ("prometheus-sql-exporter", "exec prometheus-sql-exporter"),
    ] {
        assert!(script.contains(old), "the page no longer has {old}");
        script = script.replace(old, new);
    }
    let is_kept = |line: &&str| !variables.keys().any(|name| line.contains(name));
    Vec::from_iter(script.lines().filter(is_kept)).join("\n")
}

fn has_run(log: &str, query: &str) -> bool {
    (log.lines()
        .filter(|line| line.contains(&format!(r#""query":"{query}""#))))
    .any(|line| line.contains("Query finished") || line.contains("Failed to run query"))
}

/// None until the exporter listens.
fn get(port: &Port) -> Option<Samples> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port.number())).ok()?;
    let request = stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n");
    request.expect("the exporter reads");
    let mut reply = String::new();
    stream.read_to_string(&mut reply).expect("a reply in UTF-8");
    assert!(reply.starts_with("HTTP/1.0 200"), "{reply}");
    let samples = (reply.split('\n').filter(|line| line.starts_with("sql_")))
        .filter_map(|line| line.rsplit_once(' '))
        .map(|(series, value)| (series.to_owned(), value.to_owned()));
    Some(samples.collect())
}
