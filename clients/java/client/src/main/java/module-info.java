/** Locks, leader election and scheduled jobs on PostgreSQL's beehive extension. */
module beehive {
  requires transitive java.sql;

  exports beehive;
}
