// A background task of node-cron, which runs in a process of its own and ends it.

export function task() {
  // node-cron has no event for this signal.
  process.kill(process.pid, "SIGTERM");
  return new Promise(() => {});
}
