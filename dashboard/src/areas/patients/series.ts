// Converts a stored trend and newer streamed readings into chart series.

import { findMeasure } from "@/lib/catalog";
import { HOUR, SECOND, toMillis } from "@/lib/clock";
import type { Reading } from "@/lib/types";
import type { Trend } from "./records";

export interface Bucket {
  time: number;
  min: number;
  max: number;
  mean: number;
  count: number;
}

/** Returns the longest gap between buckets that a measure's line spans, unless its device reports less often. */
function getMaxGapMs(name: string): number {
  const intervalSeconds = findMeasure(name)?.interval;
  return intervalSeconds ? 3 * intervalSeconds * SECOND : 6 * HOUR;
}

/** Returns each measure's buckets, oldest first, with recentReadings merged in. A duplicate changes no min or max. */
export function mergeIntoBuckets(trend: Trend, recentReadings: Reading[]): Map<string, Bucket[]> {
  const stepMs = trend.step_ms;
  const bucketsByMeasure = new Map<string, Map<number, Bucket>>();
  const alignedBuckets = Object.values(trend.measures).flatMap((buckets) => buckets.slice(1, 2));
  const gridOffsetMs = alignedBuckets[0] ? toMillis(alignedBuckets[0].time) % stepMs : 0;
  const getBucketIndex = (time: number) => Math.floor((time - gridOffsetMs) / stepMs);
  for (const [name, buckets] of Object.entries(trend.measures)) {
    bucketsByMeasure.set(
      name,
      new Map(buckets.map((b) => [getBucketIndex(toMillis(b.time)), { ...b, time: toMillis(b.time) }])),
    );
  }
  for (const reading of recentReadings) {
    const bucketIndex = getBucketIndex(toMillis(reading.time));
    for (const [name, value] of Object.entries(reading.values)) {
      if (value === null || reading.doubtful.includes(name)) continue;
      const buckets = bucketsByMeasure.get(name) ?? new Map<number, Bucket>();
      const b = buckets.get(bucketIndex) ?? {
        time: gridOffsetMs + bucketIndex * stepMs,
        min: value,
        max: value,
        mean: value,
        count: 0,
      };
      const mean = b.mean + (value - b.mean) / (b.count + 1);
      bucketsByMeasure.set(
        name,
        buckets.set(bucketIndex, {
          time: b.time,
          min: Math.min(b.min, value),
          max: Math.max(b.max, value),
          mean,
          count: b.count + 1,
        }),
      );
    }
  }
  return new Map(
    [...bucketsByMeasure].map(([name, buckets]) => [name, [...buckets.values()].sort((a, b) => a.time - b.time)]),
  );
}

/** Splits buckets into line segments at each gap that exceeds three times the median gap, or the measure's maximum. */
export function splitAtGaps(name: string, buckets: Bucket[], stepMs: number, staleAfterMs = 0): Bucket[][] {
  const gaps = buckets.map((b, i) => b.time - (buckets[i - 1]?.time ?? b.time));
  const medianGapMs = gaps.toSorted((a, b) => a - b)[Math.ceil((gaps.length - 1) / 2)] ?? 0;
  const maxGapMs = Math.max(stepMs, Math.min(3 * medianGapMs, Math.max(getMaxGapMs(name), staleAfterMs)));
  const segments: Bucket[][] = [];
  buckets.forEach((b, i) => {
    if (i === 0 || (gaps[i] ?? 0) > maxGapMs) segments.push([]);
    segments.at(-1)?.push(b);
  });
  return segments;
}
