package beehive;

import java.time.Instant;

/**
 * One attempt at one run of a scheduled job.
 *
 * @param hold the run's lock, which the client gives up when the job returns
 * @param scheduledAt when the run was due
 * @param attempt counts from 1
 */
public record Run(Hold hold, Instant scheduledAt, int attempt) {}
