import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { after, test } from "node:test";
import { getBedTile, getNotLiveWarning, installToneRecorder, waitForTone } from "./harness/board.js";
import {
  auditAndScreenshot,
  getButton,
  getLink,
  getRow,
  saveScreenshots,
  startFixture,
  VIEWPORTS,
  waitUntil,
} from "./harness/index.js";

let webhookStatus = 204;
const webhookBodies = [];
const webhook = createServer(async (request, response) => {
  webhookBodies.push(await text(request));
  response.writeHead(webhookStatus).end();
}).listen(0, "127.0.0.1");
await once(webhook, "listening");
after(() => webhook.close());

const { site, openPage } = await startFixture();
await site.callApi("POST", "/wards", { id: "acute", name: "Acute medicine", beds: ["1", "2", "3", "4"] });
await site.callApi("POST", "/wards", { id: "annexe", name: "Annexe" });
for (const name of ["Ann", "Bob", "Cat"]) await site.addUser(name.toLowerCase(), "clinician", ["acute"], name);
await site.addUser("root", "admin");
const patient = await site.admit("acute", "1");
await site.admit("acute", "3", { family_name: "Lindqvist" });
const device = await site.addDevice("m1", patient);
// No board is ever opened on the annexe, and it has no nurse or channel.
const annexeDevice = await site.addDevice("m2", await site.admit("annexe", "1"));

/** Records page's tones and, in window.vibrationCount, its vibrations. */
async function installPhoneRecorders(page) {
  await installToneRecorder(page);
  await page.addInitScript(() => {
    navigator.vibrate = (pattern) => (window.vibrationCount = (window.vibrationCount ?? 0) + Number(pattern !== 0));
  });
}

async function openPhone(user) {
  const page = await openPage(user, "/my-patients", { viewport: VIEWPORTS.phone, prepare: installPhoneRecorders });
  await page.getByRole("heading", { name: "My patients" }).click(); // lets the page play sound
  return page;
}

const getCall = (page) => page.getByRole("article", { name: "Bed 1: SpO2 low" });
const getAlertBanner = (page, hasText) => page.getByRole("alert").filter({ hasText });

test("an admin adds a channel, tests it, and puts it in a chain", async () => {
  const page = await openPage("root", "/admin/channels");
  await getButton(page, "Add a channel").click();
  await page.getByLabel("Id", { exact: true }).fill("pager");
  await page.getByLabel("Address").fill(`http://127.0.0.1:${webhook.address().port}/`);
  await saveScreenshots(page, "channel-dialog");
  await getButton(page, "Save").click();
  await getButton(getRow(page, "pager"), "Test").click();
  await page.getByText("pager took the test message.").waitFor();
  assert.equal(JSON.parse(webhookBodies[0]).type, "channel.test");
  await auditAndScreenshot(page, "channels");

  await getLink(page, "Escalation").click();
  const getStep = (number) =>
    page.getByRole("region", { name: "High alerts" }).getByRole("group", { name: `Step ${number}` });
  await getButton(getStep(4), "Delete step").click();
  await getButton(getStep(2), "Delete step").click();
  await getStep(2).getByLabel("After seconds").fill("4");
  await getStep(2).getByLabel("Notify").selectOption("channel:pager");
  await auditAndScreenshot(page, "escalation");
  await getButton(page, "Save chains").click();
  await page.getByText("The chains are saved.").waitFor();
  assert.deepEqual((await site.callApi("GET", "/wards/acute/escalation")).high, [
    { after_seconds: 0, notify: ["assigned"] },
    { after_seconds: 4, notify: ["charge", "channel:pager"] },
  ]);
});

/** Keeps the page's audio suspended until window.allowSound(), and adds window.isMonitorBehind to its heartbeats. */
const simulateMuteAndLag = (page) =>
  page.addInitScript(() => {
    window.AudioContext = class extends AudioContext {
      constructor() {
        super();
        this.suspend();
        window.allowSound = () => super.resume();
      }
      resume() {}
    };
    const { parse } = JSON;
    JSON.parse = (json) =>
      window.isMonitorBehind && json.startsWith('{"time"') ? { ...parse(json), monitor_behind: true } : parse(json);
  });

test("a phone counts only while it can sound, and sounds through a lag and when it stops", async () => {
  await site.callApi("POST", "/wards", { id: "renal", name: "Renal", beds: ["1"] });
  await site.addUser("dee", "clinician", ["renal"], "Dee");
  const renalDevice = await site.addDevice("m3", await site.admit("renal", "1"));
  const startShift = () =>
    site.callApi("PUT", "/wards/renal/assignments", { beds: { 1: "dee" }, until: new Date(Date.now() + 3_600_000) });
  const readNextPresence = async (page) => (await page.waitForRequest("**/presence")).postDataJSON();
  await startShift();

  const board = await openPage("dee", "/wards/renal", { prepare: simulateMuteAndLag });
  await getButton(board, "Sound is off: press here").waitFor();
  assert.deepEqual(await readNextPresence(board), {});
  const [boardReport] = await Promise.all([readNextPresence(board), board.evaluate("allowSound()")]);
  assert.deepEqual(boardReport, { screen: "board" });
  await board.close();

  let renewal;
  const phone = await openPage("dee", "/my-patients", {
    async prepare(page) {
      renewal = page.waitForResponse("**/session/renew"); // the page gets no input
      await installPhoneRecorders(page);
      await simulateMuteAndLag(page);
    },
  });
  assert.ok((await renewal).ok());
  await getAlertBanner(phone, "Sound is off").waitFor();
  await getBedTile(phone, 1).getByText("Cannot reach Dee").waitFor();
  await phone.evaluate("allowSound()");
  await getBedTile(phone, 1).getByText("Dee", { exact: true }).waitFor();

  await phone.evaluate("window.isMonitorBehind = true");
  await waitForTone(phone, "lost");
  await getButton(phone, "Silence 2 min").click();
  await waitForTone(phone, "nothing");
  await renalDevice.publish({ spo2: 80 });
  await waitForTone(phone, "high");
  await phone.evaluate("window.isMonitorBehind = false");
  await getButton(getCall(phone), "Accept").click();
  await waitForTone(phone, "nothing");

  const stoppedAlarm = getAlertBanner(phone, "My patients has stopped");
  await phone.evaluate("window.vibrationCount = 0");
  await site.callApi("DELETE", "/wards/renal/assignments");
  await stoppedAlarm.waitFor();
  await waitForTone(phone, "lost");
  assert.ok(await phone.evaluate("window.vibrationCount"));
  await startShift();
  await stoppedAlarm.waitFor({ state: "detached" });
  await getBedTile(phone, 1).waitFor();
  await phone.context().clearCookies();
  await stoppedAlarm.waitFor();
  await waitForTone(phone, "lost");
  await getButton(phone, "Dismiss").click();
  await waitForTone(phone, "nothing");
  const { items: openAlerts } = await site.callApi("GET", "/alerts?ward=renal");
  for (const { id } of openAlerts) await site.callApi("POST", `/alerts/${id}/acknowledge`);
});

test("a shift with two phones and a board", async () => {
  await annexeDevice.publish({ heart_rate: 0 });
  const board = await openPage("bob", "/wards/acute");
  await getLink(board, "Nurses").click();
  await getButton(board, "Ann").click();
  await getButton(board, "Cat").click();
  await getButton(board, "Share evenly").click();
  await auditAndScreenshot(board, "assignments");
  await getButton(board, "Save assignments").click();
  await getBedTile(board, 1).getByText("Cannot reach Ann").waitFor();
  await board.getByText("Beds out of reach: 2").waitFor();

  const [annPhone, bobPhone] = await Promise.all([openPhone("ann"), openPhone("bob")]);
  await getBedTile(board, 1).getByText("Ann", { exact: true }).waitFor();
  await getBedTile(annPhone, 1).waitFor();
  assert.equal(await getBedTile(annPhone, 3).count(), 0);

  // Ann does not answer, so the charge nurse is called. The pager fails meanwhile.
  webhookStatus = 500;
  await device.publish({ spo2: 80, heart_rate: 88 });
  await getCall(annPhone).getByText("80", { exact: true }).waitFor();
  await waitForTone(annPhone, "high");
  assert.ok(await annPhone.evaluate(() => window.vibrationCount));
  await waitForTone(bobPhone, "high");
  await getAlertBanner(board, "Not delivering: pager").waitFor();
  assert.match(await (await fetch(`${site.url}/metrics`)).text(), /^wardwire_monitor_paging_failing 1$/m);
  await getAlertBanner(board, /Alerts are reaching no one on:.* Annexe/).waitFor();
  await saveScreenshots(board, "board-nurses");
  webhookStatus = 204;
  await getAlertBanner(board, "Paging is failing").waitFor({ state: "detached" });
  await auditAndScreenshot(annPhone, "my-patients");

  await getButton(getCall(bobPhone), "Accept").click();
  await getBedTile(board, 1).getByText("Accepted by Bob").waitFor();
  await waitForTone(annPhone, "nothing");
  await waitForTone(bobPhone, "nothing");
  const note = "Sat Mrs Okafor up, <b>oxygen</b> on";
  await getButton(getCall(bobPhone), "Acknowledge…").click();
  await bobPhone.getByLabel("Note").fill(note);
  await getButton(bobPhone.getByRole("dialog"), "Acknowledge").click();
  await getCall(bobPhone).waitFor({ state: "detached" });

  // Worsening restarts the chain. Ann passes the alert on, and Bob has no one to pass it to.
  await device.publish({ spo2: 70 });
  await getCall(annPhone).waitFor();
  await getButton(getCall(annPhone), "Pass on").click();
  await getCall(annPhone).waitFor({ state: "detached" });
  await getButton(getCall(bobPhone), "Pass on").click();
  await bobPhone.getByText("No one else can be reached").waitFor();
  assert.doesNotMatch(webhookBodies.join(), /Okafor/);

  await getButton(annPhone, "Take a break").click();
  await getBedTile(board, 1).getByText("Cannot reach Cat").waitFor();
  await waitUntil("the note to be stored", async () =>
    (await site.callApi("GET", `/patients/${patient.id}/alerts`)).items.some((alert) => alert.notes),
  );
  await board.goto(`/#/patients/${patient.id}?tab=alerts`);
  await getButton(getRow(board, note), "Who was told").click();
  await getRow(board.getByRole("dialog"), "Passed on at").waitFor();
  await saveScreenshots(board, "deliveries");
  await board.keyboard.press("Escape");
  await board.goto(`/#/patients/${patient.id}?tab=handover`);
  await board.locator(".patients-handover").getByText(note).waitFor();

  await site.kill();
  await getNotLiveWarning(annPhone).waitFor();
  await waitForTone(annPhone, "lost");
  await saveScreenshots(annPhone, "my-patients-not-live");
});
