// Package testdb is what the tests share. They use the database that the PG* variables name.
package testdb

import (
	"database/sql"
	"os"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
)

// A DB is an administrator's view of the test's database.
type DB struct {
	*sql.DB
	t *testing.T
}

// Open refuses to run outside the suite, lest the test reach a real database.
func Open(t *testing.T) DB {
	if os.Getenv("BEEHIVE_TEST_SERVER") == "" {
		t.Fatal("run these tests with: make test SUITE=clients TEST=go")
	}
	t.Parallel()
	db, err := sql.Open("pgx", "")
	Must(t, err)
	t.Cleanup(func() { db.Close() })
	return DB{db, t}
}

// Must ends the test on an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Text gives a query's one value, and NULL as "".
func (db DB) Text(query string, args ...any) string {
	db.t.Helper()
	var text sql.NullString
	Must(db.t, db.QueryRow(query, args...).Scan(&text))
	return text.String
}

// Await waits until a query gives want.
func (db DB) Await(want, query string, args ...any) {
	db.t.Helper()
	for start := time.Now(); ; time.Sleep(20 * time.Millisecond) {
		if got := db.Text(query, args...); got == want {
			return
		} else if time.Since(start) > time.Minute {
			db.t.Fatalf("%s gives %q, not %q", query, got, want)
		}
	}
}
