//! Jobs that run once, once a period or by a schedule, and tables that clean themselves.

mod automatic_cleanup;
mod bad_arguments;
mod cleanup;
mod describe;
mod leases;
mod patterns;
mod periods;
mod retention;
mod retries;
mod running;
mod schedules;
mod support;
mod transactions;
mod zones;
