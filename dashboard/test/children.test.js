// Tests age limits, the PEWS round, and the editors of limits and score tables.
import assert from "node:assert/strict";
import { test } from "node:test";
import { getBedTile } from "./harness/board.js";
import { auditAndScreenshot, getButton, getRow, startFixture } from "./harness/index.js";

const { site, openPage } = await startFixture();
await site.callApi("POST", "/wards", { id: "family", name: "Family ward", beds: ["1", "2", "3", "4", "5", "6"] });
await site.addUser("ines", "clinician", ["family"]);
await site.addUser("root", "admin");

const admitAtAge = (bed, days) =>
  site.admit("family", bed, { birth_date: new Date(Date.now() - days * 86_400_000).toISOString().slice(0, 10) });
const infant = await admitAtAge("1", 100);
const monitor = await site.addDevice("m1", infant);
await admitAtAge("2", 12);
const mother = await admitAtAge("3", 11_000);
await admitAtAge("4", 20_000);
await site.admit("family", "5", { birth_date: undefined });
await site.callApi("POST", `/patients/${mother.id}/observations`, { pregnant: true, values: { diastolic: 95 } });

const getGroup = (scope, name) => scope.getByRole("group", { name, exact: true });

test("each tile says which score and limits apply, and a round gives a PEWS with its trigger", async () => {
  await monitor.publish({ heart_rate: 162, respiratory_rate: 42, spo2: 96, bp: "82/48" });
  const page = await openPage("ines", "/wards/family");
  for (const [bed, texts] of [
    [1, ["PEWS", "Limits for under 1", "3 mo"]],
    [2, [/^1[123] d/]],
    [3, ["No NEWS2: pregnant", "Pregnancy limits"]],
    [4, ["NEWS2", "Adult"]],
    [5, ["No birth date", "Adult limits"]],
  ]) {
    for (const text of texts) await getBedTile(page, bed).getByText(text).waitFor();
  }
  await getBedTile(page, 1).getByTitle("PEWS is at least 1").waitFor();
  assert.deepEqual((await site.callApi("GET", "/wards/family/board")).beds[0].alerts, []);

  await getButton(page, "Bed 1: details").click();
  await getButton(page, "Enter observations").click();
  const form = page.getByRole("dialog", { name: "Enter observations" });
  await form.getByLabel("Alert", { exact: true }).check();
  await form.getByLabel("On oxygen").check();
  await form.getByLabel("Oxygen (L/min)").fill("2");
  await form.getByLabel("Capillary refill (s)").fill("3");
  await getGroup(form, "Respiratory distress").getByLabel("Mild").check();
  await getGroup(form, "Sepsis").getByLabel("Septic shock").check();
  await auditAndScreenshot(page, "children-round");
  await getButton(form, "Record").click();
  const parts = page.getByRole("table", { name: "PEWS's parts" });
  await getRow(parts, "Oxygen, 2 L/min").waitFor();
  await page.getByRole("dialog").getByText("PEWS is 6: high risk. Septic shock.").waitFor();
  await page.keyboard.press("Escape");
  await getBedTile(page, 1).getByText("Septic shock").waitFor();
  await auditAndScreenshot(page, "children-board");

  await page.goto(`/#/patients/${infant.id}?tab=score`);
  const currentBands = page.getByRole("region", { name: "PEWS chart" }).locator("[aria-current=true]");
  await currentBands.getByText("150–169").waitFor();
  await currentBands.getByText("2.00–5.99").waitFor();
  await auditAndScreenshot(page, "children-chart");
  await page.goto(`/#/patients/${infant.id}?tab=handover`);
  await getRow(page, "On oxygen, 2 L/min · Capillary refill 3 s · Mild distress · Septic shock").waitFor();
  await page.locator(".patients-handover").getByText("PEWS is 6: high risk.").waitFor();
  await page.goto("/#/patients/due");
  await getRow(page, "6, high risk")
    .getByText(/in (29|30) min/)
    .waitFor();
});

test("a limit for one age band alerts for that band, and leaves the others", async () => {
  const page = await openPage("ines", "/patients/limits");
  const getVisibleLimit = () => page.getByRole("spinbutton", { name: "Heart rate, high alert at or above" });
  await getVisibleLimit().waitFor();
  await getButton(page, "Under 1").click();
  assert.equal(await getVisibleLimit().getAttribute("placeholder"), "220");
  await getVisibleLimit().fill("161");
  await getButton(page, "Save limits").click();
  await page.getByText(/age band under_1: heart_rate: high.above \(161\) must be over/i).waitFor();
  await page.getByRole("spinbutton", { name: "Heart rate, medium alert at or above" }).fill("160");
  await auditAndScreenshot(page, "children-limits");
  await getButton(page, "1 to 4").click();
  assert.equal(await getVisibleLimit().inputValue(), "");
  await getButton(page, "Save limits").click();
  await page.getByText("The limits are in force.").waitFor();
  const { limits, age_limits } = await site.callApi("GET", "/wards/family/limits");
  assert.deepEqual(limits, {});
  assert.deepEqual(age_limits, { under_1: { heart_rate: { medium: { above: 160 }, high: { above: 161 } } } });
  await monitor.publish({ heart_rate: 162 });
  await page.goto("/#/wards/family");
  await getBedTile(page, 1).getByText("Heart rate high").waitFor();
});

test("an administrator enters a score, is told of its gap, and a ward chooses it", async () => {
  const page = await openPage("root", "/admin/scores");
  await page.getByRole("link", { name: "Add score" }).click();
  await page.getByLabel("Name", { exact: true }).fill("Maternity");
  await page.getByLabel("Id", { exact: true }).fill("maternity");
  await page.getByLabel("Pregnancy").selectOption("required");
  await page.getByLabel("Parameter").selectOption("diastolic");
  await getButton(page, "Add row").click();
  await getButton(page, "Add band").click();
  await getGroup(page, "Band 1").getByLabel("Highest").fill("85");
  await getGroup(page, "Band 2").getByLabel("Lowest").fill("90");
  await getGroup(page, "Band 2").getByLabel("Points").fill("2");
  await getGroup(page, "Level 2").getByLabel("From a total of").fill("3");
  await getGroup(page, "Level 3").getByLabel("From a total of").fill("5");
  await getButton(page, "Save score").click();
  await page.getByText("there is a gap, because no band covers 86–89").waitFor();
  await auditAndScreenshot(page, "children-score-editor");
  await getGroup(page, "Band 1").getByLabel("Highest").fill("89");
  await getButton(page, "Save score").click();
  await getRow(page, "Maternity").getByText("In pregnancy").waitFor();

  const nursePage = await openPage("ines", "/patients/limits");
  await nursePage.getByLabel("Score", { exact: true }).selectOption({ label: "Maternity (In pregnancy)" });
  await getButton(nursePage, "Save limits").click();
  await nursePage.getByText("The limits are in force.").waitFor();
  await nursePage.goto("/#/wards/family");
  await getBedTile(nursePage, 3).getByTitle("Maternity is 2: low risk.").waitFor();
  await getBedTile(nursePage, 4).getByText("NEWS2").waitFor();

  await page.getByRole("link", { name: "Maternity" }).click();
  await getGroup(page, "Band 2").getByLabel("Trigger").selectOption("high");
  await getButton(page, "Save score").click();
  await getBedTile(nursePage, 3).getByTitle("Maternity is 2: high risk.").waitFor();

  await getRow(page, "PEWS").getByRole("link", { name: "Copy" }).click();
  await page.getByLabel("Name", { exact: true }).fill("Local PEWS");
  await page.getByLabel("Id", { exact: true }).fill("local");
  await getButton(page, "Save score").click();
  await getRow(page, "Local PEWS").waitFor();
  const [copy, original] = await Promise.all(["local", "pews"].map((id) => site.callApi("GET", `/score-tables/${id}`)));
  assert.deepEqual([copy.rows, copy.levels], [original.rows, original.levels]);
});
