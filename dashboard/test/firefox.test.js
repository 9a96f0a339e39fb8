// The board, its sound and its feed warning in a stock Firefox. Playwright needs a patched build, so Puppeteer drives
// this one over WebDriver BiDi.
import assert from "node:assert/strict";
import { after, test } from "node:test";
import { launch } from "puppeteer-core";
import { startAudioServer } from "./harness/audio.js";
import { recordTones, waitForTone } from "./harness/board.js";
import { killChildProcesses, Site, WAIT_TIMEOUT_MS, waitUntil } from "./harness/site.js";

const audioServer = await startAudioServer();
const env = { ...process.env, PULSE_SERVER: audioServer.address };
const [site, browser] = await Promise.all([
  Site.start(),
  launch({ browser: "firefox", executablePath: process.env.SITE_FIREFOX, env, timeout: WAIT_TIMEOUT_MS }),
]);
after(() => browser.close().finally(killChildProcesses).finally(audioServer.stop));
await site.callApi("POST", "/wards", { id: "acute", name: "Acute medicine", beds: ["1", "2"] });
await site.addUser("ines", "clinician", ["acute"], "Inês Duarte");
const device = await site.addDevice("m1", await site.admit("acute", "1"));

/** Runs in the page, and adds getPeakLevel, which reads the samples that last reached the audio output. */
function recordAudioOutput() {
  const { connect } = AudioNode.prototype;
  const samples = new Float32Array(32_768);
  let analyser;
  AudioNode.prototype.connect = function (destination) {
    analyser ??= new AnalyserNode(this.context, { fftSize: samples.length });
    connect.call(this, analyser);
    return connect.call(this, destination);
  };
  window.getPeakLevel = () => {
    analyser?.getFloatTimeDomainData(samples);
    return Math.max(...samples);
  };
}

/** Runs in the page, and logs the notice that sound is off for as long as it is shown. */
function logMuteNotice() {
  setInterval(() => {
    const notice = document.querySelector(".board-mute");
    if (notice) console.log(notice.textContent);
  }, 200);
}

test("a board shows values, sounds an alert until it is acknowledged, and warns of a lost feed", async () => {
  const page = await browser.newPage();
  const errors = [];
  page.on("pageerror", (error) => errors.push(error));
  const messages = [];
  page.on("console", (message) => messages.push(message.text()));
  const getText = (selector) => page.evaluate((s) => document.querySelector(s)?.textContent ?? "", selector);
  const waitForText = (selector, pattern) =>
    waitUntil(`${selector} to match ${pattern}`, async () => pattern.test(await getText(selector)));
  const waitForAudio = () => waitUntil("audio output", async () => (await page.evaluate("getPeakLevel()")) > 0.1);

  await page.setViewport({ width: 1366, height: 850 });
  await page.evaluateOnNewDocument(recordTones);
  await page.evaluateOnNewDocument(recordAudioOutput);
  await page.evaluateOnNewDocument(logMuteNotice);
  const link = await site.callApi("POST", "/sign-in-links", { user: "ines" });
  await page.goto(site.url + link.path, { timeout: WAIT_TIMEOUT_MS });
  // Each script that Puppeteer evaluates counts as a gesture, so the page reports this through its console.
  await waitUntil("the notice that sound is off", () => messages.some((text) => text.includes("Sound is off")));
  await device.publish({ heart_rate: 72, spo2: 97 });
  await waitForText(".vital-rate[data-current=true] b", /^72$/);
  await page.click(".board-bar h1");

  await device.publish({ heart_rate: 171 });
  await waitForTone(page, "high");
  await waitForAudio();
  await waitForText(".board-mute", /^$/);
  await page.click("[aria-label='Acknowledge Heart rate high']");
  await waitForText(".tile-response", /Acknowledged by Inês Duarte/);
  await waitForTone(page, "nothing");

  await site.kill();
  await waitForText(".outage", /Not live/);
  assert.equal(await page.$("[data-current=true]"), null);
  await waitForTone(page, "lost");
  await waitForAudio();

  await site.restart();
  await device.publish({ spo2: 96 });
  await waitForText(".vital-oxygen[data-current=true] b", /^96$/);
  await waitForText(".outage", /^$/);
  await waitForTone(page, "nothing");
  // Firefox reports a failed connection to the event stream as a page error.
  assert.deepEqual(
    errors.filter(({ message }) => !/\/wards\/acute\/(events|traces)/.test(message)),
    [],
  );
});
