/** Keeps each dispatch under the time after which a desktop resets its GPU. */

/**
 * Multiply-adds per submission, and so per dispatch. Desktops reset a GPU that spends about two
 * seconds on one, and this takes a third of a second at 200 GFLOP/s.
 */
export const MAX_WORK = 2 ** 35;

/**
 * The multiply-adds of a launch: one number if its jobs are alike, or else one for each of the equal
 * runs into which its jobs are divided.
 */
export type Work = number | readonly number[];

/** The jobs of one dispatch, with the end excluded, and their multiply-adds. */
export interface JobRange {
  firstJob: number;
  endJob: number;
  work: number;
}

/** Cuts jobs into ranges of at most `maxWork`. A single job is never cut. */
export function cutJobs(jobs: number, work: Work, maxWork: number): JobRange[] {
  const runs = typeof work === "number" ? [work] : work, runLength = jobs / runs.length;
  let range: JobRange = { firstJob: 0, endJob: 0, work: 0 };
  const ranges = [range];
  for (const runWork of runs) {
    const jobWork = runWork / runLength;
    for (let left = runLength; left > 0;) {
      if (range.work > 0 && range.work + jobWork > maxWork) {
        ranges.push(range = { firstJob: range.endJob, endJob: range.endJob, work: 0 });
      }
      const fitting = jobWork > 0 ? Math.floor((maxWork - range.work) / jobWork) : left;
      const taken = Math.min(left, Math.max(1, fitting));
      range.endJob += taken;
      range.work += taken * jobWork;
      left -= taken;
    }
  }
  return ranges;
}
