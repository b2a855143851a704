//! `CALL beehive_lock` commits before it waits. That commit must not surprise its caller.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use beehive_tests::{Database, Inspect, Locks, POSTGRES, for_each};
use bytes::BytesMut;
use postgres::fallible_iterator::FallibleIterator;
use postgres_protocol::IsNull;
use postgres_protocol::message::{backend, frontend};

const LOCK: &str = "CALL beehive_lock('x', 'a')";
const INSERT: &str = "INSERT INTO work DEFAULT VALUES";

/// Sends statements as a driver sends a batch, with one Sync after the last, which makes them one
/// transaction. Returns the SQLSTATE of the error, if there is one.
fn pipeline(db: &Database, statements: &[&str]) -> Option<String> {
    let mut bytes = BytesMut::new();
    frontend::startup_message([("user", POSTGRES), ("database", db.name())], &mut bytes).unwrap();
    for sql in statements {
        frontend::parse("", sql, [], &mut bytes).unwrap();
        let no_parameters = |(), _: &mut BytesMut| Ok(IsNull::No);
        assert!(frontend::bind("", "", [], [], no_parameters, [], &mut bytes).is_ok());
        frontend::execute("", 0, &mut bytes).unwrap();
    }
    frontend::sync(&mut bytes);
    frontend::terminate(&mut bytes);
    let mut socket = TcpStream::connect((Ipv4Addr::LOCALHOST, db.port())).unwrap();
    socket.write_all(&bytes).unwrap();
    let mut replies = Vec::new();
    socket.read_to_end(&mut replies).unwrap();

    let mut replies = BytesMut::from(&replies[..]);
    while let Some(reply) = backend::Message::parse(&mut replies).unwrap() {
        if let backend::Message::ErrorResponse(error) = reply {
            let code = error.fields().find(|field| Ok(field.type_() == b'C'));
            return Some(String::from_utf8_lossy(code.unwrap()?.value_bytes()).into_owned());
        }
    }
    None
}

fn with_work_table() -> Database {
    let db = Database::new();
    db.connect().run("CREATE TABLE work ()");
    db
}

#[test]
fn after_a_write_in_the_same_pipeline_it_is_refused_and_the_write_is_rolled_back() {
    for_each(&[INSERT, "SELECT beehive_acquire('y', 'a')"], |write| {
        let db = with_work_table();
        let outcome = pipeline(&db, &[write, LOCK, "SELECT 1 / 0"]);
        assert_eq!(outcome.as_deref(), Some("2D000"));
        let written = "SELECT FROM work UNION ALL SELECT FROM beehive_held_locks";
        assert_eq!(
            db.connect()
                .int(&format!("SELECT count(*) FROM ({written}) rows")),
            0
        );
    });
}

#[test]
fn after_a_write_in_the_same_query_it_is_refused_and_the_write_is_rolled_back() {
    let mut a = with_work_table().connect();
    a.fails(&format!("{INSERT}; {LOCK}"), "2D000");
    a.gives("SELECT count(*) FROM work", "0");
}

#[test]
fn it_works_as_the_first_statement_of_a_pipeline() {
    let db = with_work_table();
    assert_eq!(pipeline(&db, &[LOCK, INSERT]), None);
    assert_eq!(db.connect().holders("x"), "a");
    db.connect().gives("SELECT count(*) FROM work", "1");
}

/// From PostgreSQL 18, every statement of a pipeline but the first is in a transaction block.
#[test]
fn after_a_read_in_the_same_pipeline_it_works_wherever_a_procedure_may_commit() {
    let db = with_work_table();
    let mut a = db.connect();
    a.run("CREATE PROCEDURE commits() LANGUAGE plpgsql AS 'BEGIN COMMIT; END'");
    let is_refused = a.int("SHOW server_version_num") >= 180_000;
    for call in ["CALL commits()", LOCK] {
        let outcome = pipeline(&db, &["SELECT 1", call]);
        assert_eq!(outcome.as_deref(), is_refused.then_some("2D000"), "{call}");
    }
    assert_eq!(a.holders("x"), if is_refused { "" } else { "a" });
}

#[test]
fn in_a_procedure_it_commits_the_earlier_write() {
    let mut a = with_work_table().connect();
    a.run(&format!(
        "CREATE PROCEDURE outer_one() LANGUAGE plpgsql AS $$ DECLARE t bigint;
         BEGIN {INSERT}; CALL beehive_lock('x', token => t); RAISE 'too late'; END $$"
    ));
    a.fails("CALL outer_one()", "P0001");
    a.gives("SELECT count(*) FROM work", "1");
}

#[test]
fn a_deferred_triggers_error_comes_through_its_commit_unchanged() {
    for_each(&["UTF8", "LATIN1"], |encoding| {
        let db = Database::without_extension(&format!("TEMPLATE template0 ENCODING {encoding}"));
        let mut a = db.connect();
        a.run(
            "CREATE EXTENSION beehive;
             CREATE TABLE work ();
             CREATE FUNCTION object() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                 RAISE 'Größe' USING ERRCODE = 'ZX001', DETAIL = 'déjà', HINT = 'mañana',
                                     CONSTRAINT = 'quota';
             END $$;
             CREATE CONSTRAINT TRIGGER object AFTER INSERT ON work INITIALLY DEFERRED
                 FOR EACH ROW EXECUTE FUNCTION object()",
        );
        let block = format!(
            "DO $$ DECLARE t bigint; BEGIN {INSERT}; CALL beehive_lock('x', token => t); END $$"
        );
        let error = a.fails(&block, "ZX001");
        assert_eq!(
            (
                error.message(),
                error.detail(),
                error.hint(),
                error.constraint()
            ),
            ("Größe", Some("déjà"), Some("mañana"), Some("quota"))
        );
        assert_eq!(a.holders("x"), "");
    });
}
