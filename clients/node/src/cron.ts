// The package cron, which is behind NestJS's @Cron, does not tell a tick's moment.

/** Luxon's DateTime, which carries the job's time zone. */
interface Moment {
  toMillis(): number;
  plus(milliseconds: number): Moment;
}

interface CronJob {
  nextDate(): Moment;
  cronTime: { getNextDateFrom(start: Date | Moment): Moment };
}

/** The latest moment of a `CronJob`'s schedule. Replicas agree on it even if their timers are late. */
export function lastTick(job: CronJob): Date {
  const [now, inZone] = [Date.now(), job.nextDate()];
  const after = (moment: number) =>
    job.cronTime.getNextDateFrom(inZone.plus(moment - inZone.toMillis())).toMillis();
  let tick = Infinity;
  for (let back = 1000; tick > now; back *= 2) tick = after(now - back);
  for (let next; (next = after(tick)) > tick && next <= now;) tick = next;
  return new Date(tick);
}
