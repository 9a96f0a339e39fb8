// Benchmarks a board of 32 beds with two live traces each. The argument is the measurement duration in seconds.
import { setTimeout as sleep } from "node:timers/promises";
import { createPage, launchBrowser, saveScreenshots, signIn, VIEWPORTS } from "../test/harness/browser.js";
import { Site } from "../test/harness/site.js";
import { createEcgSignal, createPulseSignal, startWaveformFeed } from "../test/harness/waveforms.js";

const BED_COUNT = 32;
const ROUND_COUNT = 6;
const durationSeconds = Number(process.argv[2] ?? 60);

const [site, browser] = await Promise.all([Site.start(), launchBrowser()]);
await site.callApi("POST", "/wards", { id: "icu", name: "ICU" });
await site.addUser("bench", "admin");
const devices = [];
for (let bed = 1; bed <= BED_COUNT; bed++)
  devices.push(await site.addDevice(`m${bed}`, await site.admit("icu", `${bed}`)));
for (const device of devices) {
  startWaveformFeed(device, [createEcgSignal("ecg_ii"), createPulseSignal("pleth", "")], { intervalMs: 1000 });
  setInterval(
    () => device.publish({ heart_rate: 73 + Math.round(4 * Math.random()), spo2: 97, respiratory_rate: 16 }),
    1000,
  );
  await sleep(1000 / BED_COUNT);
}

const page = await createPage(browser, site, { viewport: VIEWPORTS.wall });
await signIn(page, site, "bench");
await page.addInitScript(() => {
  window.latencies = [];
  window.frameTimes = [];
  window.EventSource = class extends EventSource {
    constructor(url) {
      super(url);
      // The browser and the server share a machine, and so a clock.
      this.addEventListener("trace", ({ data }) =>
        window.latencies.push(Date.now() - Date.parse(JSON.parse(data).received)),
      );
    }
  };
  const requestFrame = window.requestAnimationFrame;
  window.requestAnimationFrame = (callback) =>
    requestFrame((time) => {
      if (time !== window.frameTimes.at(-1)) window.frameTimes.push(time);
      callback(time);
    });
});
await page.goto("/#/wards/icu");
await page
  .locator(".waveform-live[data-flowing=true]")
  .nth(2 * BED_COUNT - 1)
  .waitFor();
await sleep(5000);
await saveScreenshots(page, "bench-traces");

const pageTools = await page.context().newCDPSession(page);
const browserTools = await browser.newBrowserCDPSession();
async function readCpuSeconds() {
  const { processInfo } = await browserTools.send("SystemInfo.getProcessInfo");
  return processInfo.reduce((total, { cpuTime }) => total + cpuTime, 0);
}

const latencies = [];
const frameIntervals = [];
const heapSizes = [];
const nodeCounts = [];
let cpuSeconds = 0;
for (let round = 0; round < ROUND_COUNT; round++) {
  await page.evaluate("window.latencies = []; window.frameTimes = []");
  const cpuSecondsBefore = await readCpuSeconds();
  await sleep((durationSeconds * 1000) / ROUND_COUNT);
  cpuSeconds += (await readCpuSeconds()) - cpuSecondsBefore;
  const [roundLatencies, frameTimes] = await page.evaluate("[window.latencies, window.frameTimes]");
  latencies.push(...roundLatencies);
  frameIntervals.push(...frameTimes.slice(1).map((time, i) => time - frameTimes[i]));
  await pageTools.send("HeapProfiler.collectGarbage");
  const { usedSize, backingStorageSize } = await pageTools.send("Runtime.getHeapUsage");
  heapSizes.push(((usedSize + backingStorageSize) / 2 ** 20).toFixed(1));
  nodeCounts.push((await pageTools.send("Memory.getDOMCounters")).nodes);
}

function formatPercentiles(numbers) {
  const sorted = numbers.toSorted((a, b) => a - b);
  const [median, p99, worst] = [0.5, 0.99, 1].map((fraction) =>
    sorted[Math.ceil(fraction * sorted.length) - 1].toFixed(0),
  );
  return `median ${median}, 99% ${p99}, worst ${worst}, of ${numbers.length}`;
}
const printResult = (label, value) => console.log(label.padEnd(40), value);
printResult("arrival at the hub to the page (ms)", formatPercentiles(latencies));
printResult("time between frames (ms)", formatPercentiles(frameIntervals));
printResult("all browser processes (% of a core)", ((100 * cpuSeconds) / durationSeconds).toFixed(1));
printResult(`heap and buffers over ${durationSeconds} s (MiB)`, heapSizes.join(" "));
printResult("DOM nodes", nodeCounts.join(" "));

await browser.close();
process.exit();
