//! One turn: a thread for each client, each repeating its operation as fast as it is answered.

use std::panic::resume_unwind;
use std::thread;
use std::time::{Duration, Instant};

use nix::time::ClockId;

/// Lets caches fill, plans settle and the last contestant's writes drain.
const WARM_UP: Duration = Duration::from_millis(100);

/// One client's operation. It checks its result, and returns how long the part of interest took.
pub type Worker<'a> = Box<dyn FnMut() -> Duration + Send + 'a>;

/// A worker whose whole operation is of interest.
pub fn worker<'a>(mut operation: impl FnMut() + Send + 'a) -> Worker<'a> {
    Box::new(move || timed(&mut operation))
}

pub fn timed(operation: impl FnOnce()) -> Duration {
    let start = Instant::now();
    operation();
    start.elapsed()
}

/// What a turn measured.
#[derive(Clone, Default)]
pub struct Sample {
    /// Operations a second, over all clients.
    pub rate: f64,
    pub median_us: f64,
    pub p99_us: f64,
    /// The clients' own processor time for an operation.
    pub client_cpu_us: f64,
    /// Every operation, those of the warm-up too.
    pub operations: u64,
}

impl Sample {
    /// Of slices that are equally long.
    pub fn mean(slices: &[Self]) -> Self {
        let mean =
            |figure: fn(&Self) -> f64| slices.iter().map(figure).sum::<f64>() / slices.len() as f64;
        Self {
            rate: mean(|slice| slice.rate),
            median_us: mean(|slice| slice.median_us),
            p99_us: mean(|slice| slice.p99_us),
            client_cpu_us: mean(|slice| slice.client_cpu_us),
            operations: slices.iter().map(|slice| slice.operations).sum(),
        }
    }
}

#[derive(Default)]
struct ClientRun {
    latencies: Vec<Duration>,
    /// Operations within the turn. One that straddles its start or end counts in part.
    within: f64,
    operations: u64,
    cpu: Duration,
}

/// Runs the workers side by side for a warm-up and then `length`.
pub fn run(workers: &mut [Worker], length: Duration) -> Sample {
    let start = Instant::now() + WARM_UP.min(length / 2);
    let runs: Vec<ClientRun> = thread::scope(|scope| {
        let threads: Vec<_> = workers
            .iter_mut()
            .map(|worker| scope.spawn(move || repeat(worker, start, start + length)))
            .collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    });

    let mut latencies: Vec<_> = runs.iter().flat_map(|run| &run.latencies).collect();
    latencies.sort_unstable();
    let count = latencies.len();
    let operations = runs.iter().map(|run| run.operations).sum();
    Sample {
        rate: runs.iter().map(|run| run.within).sum::<f64>() / length.as_secs_f64(),
        median_us: micros(*latencies[count / 2]),
        p99_us: micros(*latencies[count * 99 / 100]),
        client_cpu_us: micros(runs.iter().map(|run| run.cpu).sum()) / operations as f64,
        operations,
    }
}

fn repeat(worker: &mut Worker, start: Instant, end: Instant) -> ClientRun {
    let mut run = ClientRun::default();
    let mut began = Instant::now();
    loop {
        let latency = worker();
        let ended = Instant::now();
        run.operations += 1;
        if ended > start {
            run.latencies.push(latency);
            run.within += (ended.min(end) - began.max(start)).div_duration_f64(ended - began);
        }
        if ended >= end {
            run.cpu = thread_cpu();
            return run;
        }
        began = ended;
    }
}

fn thread_cpu() -> Duration {
    let time = ClockId::CLOCK_THREAD_CPUTIME_ID.now();
    time.expect("the thread's processor time").into()
}

fn micros(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e6
}
