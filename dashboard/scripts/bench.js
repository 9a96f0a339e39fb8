// Benchmarks a 64-bed board whose beds each report once a second. The argument is the measurement duration in seconds.
import { loadavg } from "node:os";
import { setTimeout as sleep } from "node:timers/promises";
import { createPage, launchBrowser, saveScreenshots, signIn, VIEWPORTS } from "../test/harness/browser.js";
import { Site, waitUntil } from "../test/harness/site.js";

const BED_COUNT = 64;
const durationSeconds = Number(process.argv[2] ?? 60);

const [site, browser] = await Promise.all([Site.start(), launchBrowser()]);
const intervalFlags = ["heart_rate", "spo2", "respiratory_rate"].map((measure) => `--interval=${measure}=1s`);
site
  .runCommand(
    "sim",
    `--hub=${site.mqtt}`,
    `--beds=${BED_COUNT}`,
    "--history=30m",
    `--duration=${durationSeconds + 300}s`,
    ...intervalFlags,
  )
  .catch(console.error);
await site.addUser("bench", "admin");

/** Opens the board in a browser with an empty cache. */
async function openBoard() {
  const page = await createPage(browser, site, { viewport: VIEWPORTS.wall });
  await signIn(page, site, "bench");
  await page.addInitScript(() => {
    const checkFirstPaint = () => {
      // A timer set in a frame's callback runs once that frame has been painted.
      if (document.querySelector(".vital")) setTimeout(() => (window.painted = performance.now()));
      else requestAnimationFrame(checkFirstPaint);
    };
    checkFirstPaint();
    window.readings = 0;
    window.EventSource = class extends EventSource {
      constructor(url) {
        super(url);
        this.addEventListener("reading", () => window.readings++);
      }
    };
  });
  await page.goto("/#/wards/sim");
  await page
    .locator(".vital-rate[data-current=true]")
    .nth(BED_COUNT - 1)
    .waitFor();
  return page;
}

const formatPercentile = (numbers, fraction) =>
  numbers.toSorted((a, b) => a - b)[Math.ceil(fraction * numbers.length) - 1].toFixed(0);
const printResult = (label, value) => console.log(label.padEnd(40), value);

await waitUntil("the beds to report", async () => {
  const board = await site.callApi("GET", "/wards/sim/board").catch(() => undefined);
  return (
    board?.beds.filter(({ values }) => Date.now() - Date.parse(values.heart_rate?.time) < 3000).length === BED_COUNT
  );
});

const paintTimes = [];
for (let round = 0; round < 5; round++) {
  const page = await openBoard();
  paintTimes.push(await page.evaluate("window.painted"));
  await page.context().close();
}
printResult("load average", loadavg()[0].toFixed(1));
printResult(
  "first paint, cold cache (ms)",
  `median ${formatPercentile(paintTimes, 0.5)}, worst ${formatPercentile(paintTimes, 1)}`,
);

const page = await openBoard();
await saveScreenshots(page, "bench");
const devTools = await page.context().newCDPSession(page);
await devTools.send("Performance.enable", { timeDomain: "threadTicks" });
async function readMetrics() {
  const { metrics } = await devTools.send("Performance.getMetrics");
  return {
    ...Object.fromEntries(metrics.map((m) => [m.name, m.value])),
    readings: await page.evaluate("window.readings"),
  };
}

const heapSizes = [];
const nodeCounts = [];
const total = { TaskDuration: 0, Timestamp: 0, readings: 0 };
for (let round = 0; round < 6; round++) {
  const before = await readMetrics();
  await sleep((durationSeconds * 1000) / 6);
  const after = await readMetrics();
  for (const name in total) total[name] += after[name] - before[name];
  await devTools.send("HeapProfiler.collectGarbage");
  const afterCollection = await readMetrics();
  heapSizes.push((afterCollection.JSHeapUsedSize / 2 ** 20).toFixed(1));
  nodeCounts.push(afterCollection.Nodes);
}
printResult("readings shown a second", (total.readings / total.Timestamp).toFixed(0));
printResult("main thread's share of a core (%)", ((100 * total.TaskDuration) / total.Timestamp).toFixed(1));
printResult(`heap over ${durationSeconds} s (MiB)`, heapSizes.join(" "));
printResult("DOM nodes", nodeCounts.join(" "));

const frameIntervals = await page.evaluate(async () => {
  const times = [];
  while (times.length < 600) times.push(await new Promise(requestAnimationFrame));
  return times.slice(1).map((time, i) => time - times[i]);
});
printResult(
  "time between frames (ms)",
  `median ${formatPercentile(frameIntervals, 0.5)}, 99% ${formatPercentile(frameIntervals, 0.99)}, worst ${formatPercentile(frameIntervals, 1)}`,
);

async function measureFeedTransition(label, action, feed) {
  const startTime = performance.now();
  await action();
  await page.evaluate(async (feed) => {
    while (!document.querySelector(`[data-feed=${feed}]`)) await new Promise(requestAnimationFrame);
  }, feed);
  printResult(`${label} (ms)`, (performance.now() - startTime).toFixed(0));
}
await measureFeedTransition("stalled server to warning", () => site.process.kill("SIGSTOP"), "down");
await measureFeedTransition("resumed server to live", () => site.process.kill("SIGCONT"), "live");
await measureFeedTransition("killed server to warning", () => site.kill(), "down");
await measureFeedTransition("restarted server to live", () => site.restart(), "live");

await browser.close();
process.exit();
